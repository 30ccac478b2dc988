"""Turns experts' judgements into a model's priors, by the Sheffield elicitation framework (SHELF).

`distributions` fits a distribution to each expert's quartiles, `pools` combines the experts, and `priors` writes the
result into a model file. `wardcast elicit` runs all three.
"""
