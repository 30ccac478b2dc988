"""The risk API."""
