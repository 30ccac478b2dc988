"""Queries on patients' resources, slices and current risks."""
