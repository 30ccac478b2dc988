"""Reads FHIR R4 and R5, in JSON and XML. Start at `reader`.

`reader` unpacks an event into resources, `resource_reader` gives each its key, version and patient, and the modules in
`resource_types` extract its facts: the timed values of the model's variables.
"""
