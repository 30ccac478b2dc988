"""Simulated patients for demos and trials: a ward that sends FHIR events, and cohorts drawn from a model."""
