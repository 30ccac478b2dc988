"""A simulated ward, which sends FHIR events as a hospital would."""
