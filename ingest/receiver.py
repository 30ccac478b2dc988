"""The FHIR endpoints that take events."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from http import HTTPStatus
from itertools import count, repeat
from typing import Any
from urllib.parse import quote

import msgspec
from litestar import Response, Router, delete, post, put
from litestar.exceptions import HTTPException, ServiceUnavailableException
from litestar.params import FromPath

from ingest.fhir.reader import FhirReader, Ignored, standing_part
from ingest.messages import Reading, read_message
from ingest.streams import MAX_EVENT_BYTES
from wardcast.model.events import Event, Refusal
from wardcast.model.facts import Resource
from wardcast.model.times import ALWAYS, wall_time
from wardcast.service.http import FHIR_JSON, AnyRequest, operation_outcome
from wardcast.service.logs import log_failure

Submit = Callable[[Reading], Future[list[bool]] | Future[None]]
"""Resolves once the event is durable: to whether each resource stands or, if it is only queued, to None."""
Reply = Response[dict[str, Any]]


class Receiver:
    def __init__(self, reader: FhirReader, submit: Submit, now: Callable[[], int]) -> None:
        """A stamp far ahead of `now` is refused."""
        self._reader, self._submit, self._now = reader, submit, now
        self._numbers, self._received = count(), ALWAYS

    def hand_over(self, where: str, body: bytes, key: str | None = None) -> tuple[Reading, Future[Any]]:
        self._received = max(self._received, wall_time())  # a clock that is set back must not reorder arrivals
        event = Event(where, body, key, (self._received, 0, next(self._numbers)))
        reading = read_message(self._reader, event, self._now())
        if reading.too_large:
            raise HTTPException(reading.letter().refusals[0].reason, status_code=413)
        return reading, self._submit(reading)

    async def take(self, where: str, body: bytes, key: str | None = None) -> Reply:
        (_, items, envelope, _), results = await self.results(where, body, key)
        refused_whole = len(items) == 1 and isinstance(items[0], Refusal) and items[0].where == where
        if len(items) == 1 and (refused_whole or not envelope or envelope.resource_type != "Bundle"):
            [item], [(status, outcome)] = items, results
            headers = {"Location": f"/fhir/{quote(item.key)}"} if isinstance(item, Resource) else None
            status = HTTPStatus.BAD_REQUEST if isinstance(item, Refusal) and not envelope else status
            return Response(outcome, status_code=status, headers=headers, media_type=FHIR_JSON)
        kind = "transaction" if envelope and envelope.type == "transaction" else "batch"
        entries = [{"response": {"status": f"{s.value} {s.phrase}", "outcome": outcome}} for s, outcome in results]
        bundle = {
            "resourceType": "Bundle",
            "type": f"{kind}-response",
            **({"entry": entries} if entries else {}),
        }
        nothing_taken = bool(items) and all(isinstance(item, Refusal) for item in items)
        return Response(bundle, status_code=422 if nothing_taken else 200, media_type=FHIR_JSON)

    async def results(
        self, where: str, body: bytes, key: str | None
    ) -> tuple[Reading, list[tuple[HTTPStatus, dict[str, Any]]]]:
        """Wait until the event is durable, then say what became of each item."""
        try:
            reading, stored = await asyncio.to_thread(self.hand_over, where, body, key)
            stand: Sequence[bool] | None = await asyncio.wrap_future(stored)
        except HTTPException:
            raise
        except Exception as error:
            if "TooLarge" in type(error).__name__:
                raise _too_large("the events topic's max.message.bytes") from None
            log_failure("An event was not stored.", error)
            raise ServiceUnavailableException("The event may not have been stored. Send it again.") from None
        won, done = (repeat(True), "Queued.") if stand is None else (iter(stand), "Applied.")
        results = []
        for item in reading.items:
            stands = next(won) if standing_part(item) else True
            if isinstance(item, Refusal):
                results.append((HTTPStatus.UNPROCESSABLE_ENTITY, operation_outcome("error", "invalid", item.reason)))
            elif not stands:
                message = "Not applied: a later version of this resource, or its deletion, stands."
                results.append((HTTPStatus.OK, operation_outcome("warning", "duplicate", message)))
            else:
                message = f"No facts: {item.reason}." if isinstance(item, Ignored) else done
                status = HTTPStatus.OK if key or isinstance(item, Ignored) else HTTPStatus.CREATED
                results.append((status, operation_outcome("information", "informational", message)))
        return reading, results


def _too_large(limit: str) -> HTTPException:
    return HTTPException(f"The request is over the limit of {limit}. Split it.", status_code=413)


def routes(receiver: Receiver) -> Router:
    async def limited(request: AnyRequest) -> None:
        if (request.content_length or 0) > MAX_EVENT_BYTES:
            raise _too_large(f"{MAX_EVENT_BYTES // 2**20} MiB")

    @post(
        "/",
        status_code=200,
        media_type=FHIR_JSON,
        summary="Send a Bundle of any type, one resource, or NDJSON",
    )
    async def send(request: AnyRequest) -> Reply:
        """Answers once the events are durable. A refused entry never stops the others."""
        return await receiver.take("POST /fhir", await request.body())

    @post("/{kind:str}", media_type=FHIR_JSON, summary="Send one resource")
    async def create(request: AnyRequest, kind: FromPath[str]) -> Reply:
        return await receiver.take(f"POST /fhir/{kind[:64]}", await request.body())

    @put("/{kind:str}/{own_id:str}", media_type=FHIR_JSON, summary="Send or correct one resource")
    async def update(request: AnyRequest, kind: FromPath[str], own_id: FromPath[str]) -> Reply:
        return await receiver.take(f"PUT /fhir/{kind[:64]}/{own_id[:256]}", await request.body(), f"{kind}/{own_id}")

    @delete(
        "/{kind:str}/{own_id:str}",
        status_code=200,
        media_type=FHIR_JSON,
        summary="Take a resource's facts back",
    )
    async def remove(kind: FromPath[str], own_id: FromPath[str]) -> Reply:
        request = {"method": "DELETE", "url": f"{kind}/{own_id}"}
        body = msgspec.json.encode({"resourceType": "Bundle", "type": "transaction", "entry": [{"request": request}]})
        _, [(status, outcome)] = await receiver.results(f"DELETE /fhir/{kind[:64]}/{own_id[:256]}", body, None)
        return Response(outcome, status_code=status, media_type=FHIR_JSON)

    handlers = [send, create, update, remove]
    return Router(
        "/fhir",
        route_handlers=handlers,
        before_request=limited,
        request_max_body_size=MAX_EVENT_BYTES,
        tags=["Events"],
    )
