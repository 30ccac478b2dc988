"""Relearning: fits challengers after an alarm, and tries them on later patients."""
