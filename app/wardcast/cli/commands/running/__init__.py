"""Commands that take in events and serve risks."""
