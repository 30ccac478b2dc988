"""What an operator does to a store: see its state, and decide on its alerts, learning, feeds, versions and patients.

A function that takes `location` (a SQLite path or PostgreSQL URL) opens that store, does one thing, and closes it.
Running services see the change. A `model_name` of None means the store's only model, or every model where the function
says so. `by` is who decides, for the record, and None means this user. Times are in ms since the epoch.
"""
