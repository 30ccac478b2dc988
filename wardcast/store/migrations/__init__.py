"""Alembic migrations. A store runs them as it opens."""
