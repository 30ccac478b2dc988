"""Wardcast beside its peers, on the same work in the same run. `make bench` writes the figures into the docs."""
