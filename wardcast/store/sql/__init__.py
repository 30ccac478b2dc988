"""What differs between SQLite and PostgreSQL, bulk queries, locks and migrations."""
