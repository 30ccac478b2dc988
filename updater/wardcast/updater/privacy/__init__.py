"""Erasure of a patient, and retention of old data."""
