"""What an operator does to a store: see its state, and decide on its alerts, learning, feeds, versions and patients.

Each function opens the store at `location`, does one thing, and closes it. Running services see the change in the
store. `model_name` may be None if the store holds one model. `by` is who decides, for the record, and None means this
user. Times are in ms since the epoch.
"""
