"""Queries on the state of the feeds: offsets, counts, outages and refused events."""
