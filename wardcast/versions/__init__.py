"""A compiled model, and the immutable versions of what it has learned."""
