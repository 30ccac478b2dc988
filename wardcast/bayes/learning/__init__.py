"""Dirichlet counts, structure scores and hill climbing."""
