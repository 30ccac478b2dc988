"""Turns each kind of HL7 v2 segment into facts."""
