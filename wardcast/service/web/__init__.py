"""The HTTP server that every service shares: `app_factory` builds the application, and `listening` runs it."""
