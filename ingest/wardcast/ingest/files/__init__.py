"""Reads events from files, for `check`, `replay`, `fit` and the other commands that take recorded data.

`input_files` finds the files and splits them into events, `chunks` reads those into resources, and `spool` holds the
resources on disk to give them back by time or by patient. `history.spool_histories` runs the last two steps.
The spool's parts are in `spooling`.
"""
