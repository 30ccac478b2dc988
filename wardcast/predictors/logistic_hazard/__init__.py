"""The `exact` read-out with a `regression` prior: a hazard with many parents."""
