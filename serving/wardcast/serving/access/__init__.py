"""Decides which patient a request means, whether the caller may read them, and audits it."""
