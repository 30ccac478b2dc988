"""Applies a batch of resources: stores them, scores their patients and learns."""
