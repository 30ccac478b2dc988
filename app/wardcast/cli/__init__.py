"""The `wardcast` command: its arguments, and how its results are printed. `wardcast.app` does the work.

A command imports its workflow when it runs, so that `--help` loads neither numpy nor SQLAlchemy. A command's docstring
is its help text.
"""
