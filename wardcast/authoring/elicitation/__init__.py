"""Experts' judgements to priors, by the Sheffield elicitation framework (SHELF)."""
