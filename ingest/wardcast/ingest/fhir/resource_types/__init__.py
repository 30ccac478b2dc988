"""Extracts the facts from each type of FHIR resource.

The HL7 v2 and table readers build FHIR elements and call these modules too, so that every format follows one set of
rules.
"""
