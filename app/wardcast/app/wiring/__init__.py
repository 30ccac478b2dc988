"""Builds the running services, in one process or one to a process on Kafka."""
