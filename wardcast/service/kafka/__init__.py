"""Kafka: the connection, the topics, publishing, and the Faust worker that reads with offsets from the store."""
