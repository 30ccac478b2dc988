"""Checks on a feed: the report of `wardcast check`, and the guards against events that are dated far ahead."""
