"""What the calibration monitor knows of each outcome, so that it survives a restart."""

from sqlalchemy import Connection, select

from wardcast.store.sql.bulk import WriteConflictError, upsert_rows
from wardcast.store.tables import calibration

c = calibration.c


def load_state(connection: Connection, model: int, outcome: str) -> tuple[int, bytes | None]:
    """Return how many times the state has been saved, and the state."""
    row = connection.execute(select(c.step, c.content).where(c.model == model, c.outcome == outcome)).first()
    return (row[0], row[1]) if row else (0, None)


def load_metrics(connection: Connection, model: int) -> dict[str, bytes]:
    return dict(connection.execute(select(c.outcome, c.figures).where(c.model == model)).all())


def save(connection: Connection, model: int, outcome: str, step: int, shown: bytes, content: bytes) -> None:
    """Store the state that follows `step`, unless another monitor has."""
    if not upsert_rows(
        connection, calibration, [(model, outcome, step + 1, shown, content)], "calibration.step + 1 = excluded.step"
    ):
        raise WriteConflictError
