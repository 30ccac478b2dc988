"""Reads which schema a store has, and runs the Alembic migrations that bring it up to date.

A "revision" here is Alembic's name for a schema. It has nothing to do with a model's revisions.
"""

from functools import cache

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect

from wardcast.errors import WardcastError


def _alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "wardcast.store:migrations")
    return config


@cache
def known_revisions() -> list[str]:
    """Return the schemas that this release knows, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_alembic_config()).walk_revisions()]


def current_revision(connection: Connection, store_name: str) -> str | None:
    """Return a store's schema, or None if the database is empty. Raise if this release cannot open it."""
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision is None and inspect(connection).get_table_names():
        raise WardcastError(f"{store_name} is not a Wardcast store. Name one, or a new file or an empty database.")
    if revision is not None and revision not in known_revisions():
        raise WardcastError(f"{store_name} was written by a later Wardcast, or by another program. Upgrade to open it.")
    return revision


def upgrade(connection: Connection) -> None:
    """Create or upgrade the tables, within the caller's transaction."""
    config = _alembic_config()
    config.attributes["connection"] = connection
    command.upgrade(config, "head")
