"""Events to facts: the FHIR reader and receiver, files, and the PhysioNet converter."""
