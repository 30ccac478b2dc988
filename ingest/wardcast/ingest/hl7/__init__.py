"""Reads HL7 v2: results, admissions, transfers, discharges and merges."""
