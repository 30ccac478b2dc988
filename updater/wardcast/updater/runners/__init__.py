"""Feeds batches to the engine: from requests, from Kafka, or from recorded events."""
