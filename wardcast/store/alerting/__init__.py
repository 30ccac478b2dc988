"""Queries on alerts, their budgets and their delivery."""
