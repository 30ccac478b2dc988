"""Asks questions of a Bayesian network or a model: what is likely, why, what if, and what to measure next.

Each function takes a `source`, which is a network file's path or anything that names a model. `wardcast.bayes` answers
for a network and `wardcast.reasoning` for a model. A `target` is NODE=STATE or, in a model, an outcome. A `horizon`,
such as "3y", and a `network_name` choose among a model's own, and mean nothing for a network file.
"""
