"""The cache of current risks, in memory or in Redis."""
