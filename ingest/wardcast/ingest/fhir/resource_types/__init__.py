"""Turns each type of FHIR resource into facts."""
