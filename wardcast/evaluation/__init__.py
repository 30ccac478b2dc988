"""Discrimination, calibration and the drift detector."""
