"""The data that flows from ingest to the updater, and the pure rules that decide which of it is current.

A feed sends *events* (`events`). Each is read into versioned *resources* (`resources`), which hold *facts* (`facts`):
single values of the model's variables. What has meaning only beside other resources is kept for later
(`deferred_references`). `identities` applies patient merges, and `amendments` cancels orders and moves visits.
"""
