"""Queries for the audit trail, sign-ins and erasure."""
