"""Extracts the facts, which are timed values of the model's variables, from each type of FHIR resource.

The HL7 v2 and table readers build FHIR elements and call these modules too, so that every format follows one set of
rules.
"""
