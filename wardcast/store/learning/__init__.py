"""Queries on lessons, holds, calibration and relearning jobs."""
