"""Reads FHIR R4 JSON."""
