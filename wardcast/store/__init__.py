"""The SQL store, in SQLite or PostgreSQL, and the cache of current risks.

`database` opens a store, and `tables` says what is in it. The subpackages hold the queries, with a module for each kind
of row. A query takes the caller's `Connection` and never commits, so that all the work of one batch of events commits
in one transaction. A `model_id` is the id of a row in the `models` table. Times are ms since the epoch.
"""
