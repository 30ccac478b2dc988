"""Kafka, PostgreSQL and Redis as plain processes on loopback, for `make stack` and the tests."""
