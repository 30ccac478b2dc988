"""The schemas, in order. A released one is never edited."""
