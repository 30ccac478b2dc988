"""Reads tables without a model to guide it: to draft a model, to learn a network, or to take experts' judgements."""
