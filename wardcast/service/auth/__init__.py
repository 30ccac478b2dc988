"""Finds out who a caller is, from a token or a session."""
