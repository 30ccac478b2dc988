"""Times every command, route and Python function on a small input and on one ten times as large.

`commands`, `routes` and `functions` list the cases, `inputs` makes what they run on, and `timing` runs them.
`coverage` finds whatever has no case.
"""
