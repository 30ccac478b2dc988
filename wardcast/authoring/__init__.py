"""Helps an analyst write a model file: drafts from a cohort, and priors from experts."""
