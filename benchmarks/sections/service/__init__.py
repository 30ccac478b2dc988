"""The speed and memory of a replay and of the running services."""
