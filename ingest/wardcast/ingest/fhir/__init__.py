"""Reads FHIR R4 and R5, in JSON and XML."""
