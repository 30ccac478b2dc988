"""How far each destination has been sent the alerts' changes, and which replica is sending."""

from sqlalchemy import Connection

from wardcast.model.times import wall_time
from wardcast.store import alerts, models
from wardcast.store.bulk import put
from wardcast.store.tables import positions

_ALL_MODELS = 0


def begin(connection: Connection, destination: str) -> None:
    """A new destination hears only of what happens from now on."""
    put(connection, positions, [(_ALL_MODELS, f"sent {destination}", alerts.last_number(connection))], "false")


def sent(connection: Connection, destination: str) -> int:
    return models.position(connection, _ALL_MODELS, f"sent {destination}")


def mark_sent(connection: Connection, destination: str, number: int) -> None:
    put(connection, positions, [(_ALL_MODELS, f"sent {destination}", number)], "positions.position < excluded.position")


def is_free(connection: Connection, destination: str) -> bool:
    return models.position(connection, _ALL_MODELS, f"busy {destination}") < wall_time()


def take(connection: Connection, destination: str, length: int) -> bool:
    now = wall_time()
    return bool(
        put(connection, positions, [(_ALL_MODELS, f"busy {destination}", now + length)], f"positions.position < {now}")
    )


def release(connection: Connection, destination: str, after: int) -> None:
    models.save_position(connection, _ALL_MODELS, f"busy {destination}", wall_time() + after)
