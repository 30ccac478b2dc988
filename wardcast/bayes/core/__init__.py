"""The basic types: structures, networks and two-slice networks."""
