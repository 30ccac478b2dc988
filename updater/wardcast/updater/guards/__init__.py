"""Watches the input and outcome feeds, and stops a broken one from teaching."""
