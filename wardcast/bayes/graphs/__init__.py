"""Algorithms on a network's graph alone."""
