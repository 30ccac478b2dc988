"""Reads tables: a long one of measurements, a wide one of patients, and OMOP CDM exports."""
