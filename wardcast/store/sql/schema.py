"""Reads which schema a store has, and runs the Alembic migrations that bring it up to date.

A "revision" here is Alembic's name for a schema. It has nothing to do with a model's revisions.
"""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from wardcast.errors import WardcastError

_MIGRATIONS = Path(__file__).parents[1] / "migrations"


def known_revisions() -> list[str]:
    """Return the schemas that this release knows, newest first. Each migration's file begins with its number."""
    return sorted((path.name.partition("_")[0] for path in _MIGRATIONS.glob("versions/[0-9]*.py")), reverse=True)


def current_revision(connection: Connection, store_name: str) -> str | None:
    """Return a store's schema, or None if the database is empty. Raise if this release cannot open it."""
    inspector = inspect(connection)
    revision: str | None = None
    if inspector.has_table("alembic_version"):
        revision = connection.scalar(text("SELECT max(version_num) FROM alembic_version"))
    if revision is None and inspector.get_table_names():
        raise WardcastError(f"{store_name} is not a Wardcast store. Name one, or a new file or an empty database.")
    if revision is not None and revision not in known_revisions():
        raise WardcastError(f"{store_name} was written by a later Wardcast, or by another program. Upgrade to open it.")
    return revision


def upgrade(connection: Connection) -> None:
    """Create or upgrade the tables, within the caller's transaction."""
    from alembic import command  # here, since it is slow to load and most stores are up to date
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", "wardcast.store:migrations")
    config.attributes["connection"] = connection
    command.upgrade(config, "head")
