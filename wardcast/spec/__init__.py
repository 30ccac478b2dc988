"""The model file: its schema, loading and validation."""
