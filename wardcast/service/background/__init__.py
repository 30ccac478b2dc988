"""Work that a service does between requests."""
