"""Looks up stored risks and shapes them as answers."""
