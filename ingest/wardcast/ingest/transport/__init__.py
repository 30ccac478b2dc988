"""Carries events in: over HTTP, and through Kafka."""
