"""Reports on learning, and the routes by which a person ends a hold."""

from typing import Literal

from litestar import Router, get, post
from litestar.exceptions import HTTPException
from litestar.params import FromQuery
from msgspec import Struct
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.model.times import ALWAYS, format_instant
from wardcast.store import dead_letters, holds, lessons, models
from wardcast.store.database import Store
from wardcast.store.models import StoredModel


class Learning(Struct):
    model: str
    model_version: int
    clock: str | None
    lessons: dict[str, int]
    holds: list[dict[str, str]]
    dead_letters: int


def report(connection: Connection, stored: StoredModel) -> Learning:
    clock, _, version, *_ = models.reached(connection, stored.id)
    return Learning(
        stored.model.name,
        version,
        None if clock == ALWAYS else format_instant(clock),
        lessons.count_by_state(connection, stored.id),
        [hold.described() for hold in holds.standing(connection, stored.id)],
        dead_letters.count(connection, stored.id),
    )


def routes(store: Store, stored: StoredModel) -> Router:
    def decide(decision: Literal["release", "discard"], outcome: str | None) -> dict[str, int]:
        try:
            with store.write() as connection:
                return {"lessons": holds.decide(connection, stored, decision, "the API", outcome)}
        except WardcastError as error:
            raise HTTPException(str(error), status_code=409) from None

    @get("/", sync_to_thread=True, summary="The clock, the lessons in each state, and any holds")
    def status() -> Learning:
        with store.read() as connection:
            return report(connection, stored)

    @post(
        "/release",
        status_code=200,
        sync_to_thread=True,
        summary="Learn the held lessons at the next revision",
    )
    def release(outcome: FromQuery[str | None] = None) -> dict[str, int]:
        return decide("release", outcome)

    @post("/discard", status_code=200, sync_to_thread=True, summary="Never learn the held lessons")
    def discard(outcome: FromQuery[str | None] = None) -> dict[str, int]:
        return decide("discard", outcome)

    return Router("/lessons", route_handlers=[status, release, discard], tags=["Learning"])
