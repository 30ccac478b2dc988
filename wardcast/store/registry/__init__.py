"""Queries on the models in a store, their versions and the decisions about them."""
