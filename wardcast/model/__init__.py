"""A model's Bayesian networks: their graphs, priors and counts, and the arcs that relearning may change."""
