"""The commands, and the one place that wires the services together.

A command imports what it needs when it runs, so that `--help` loads neither numba nor SQLAlchemy.
"""
