"""The HTTP routes of the risk API."""
