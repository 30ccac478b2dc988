"""The types that the rest stands on: structures, networks and two-slice networks."""
