"""The HTTP server that every service shares."""
