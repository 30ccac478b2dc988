"""Makes an empty store with the released schema."""

from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine


def create_first_schema(url, *more_statements):
    """Create the first schema's tables at a database's URL, and run some more SQL there."""
    engine = create_engine(url.replace("postgresql://", "postgresql+psycopg://"))
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "wardcast.store:migrations")
        command.upgrade(config, "0001")
        for statement in more_statements:
            connection.exec_driver_sql(statement)
    engine.dispose()
