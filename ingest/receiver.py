"""The FHIR endpoints that take events."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from itertools import repeat
from typing import Any
from urllib.parse import quote

import msgspec
from litestar import Response, Router, delete, get, post, put
from litestar.exceptions import HTTPException, ServiceUnavailableException
from litestar.params import FromPath

from ingest.fhir.capabilities import capability_statement
from ingest.fhir.references import searched_identifier
from ingest.intake import Intake, LimitError
from ingest.items import ignored_for, refusal_of, resources_of
from ingest.messages import Reading
from ingest.streams import MAX_EVENT_BYTES
from wardcast.model.events import Refusal
from wardcast.model.resource import Resource
from wardcast.service.callers import Scope, needs
from wardcast.service.http import AnyRequest
from wardcast.service.logs import log_failure
from wardcast.service.refusals import FHIR_JSON, operation_outcome

Reply = Response[dict[str, Any]]


class _Receiver:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    async def take(self, where: str, body: bytes, key: str | None = None) -> Reply:
        reading, results = await self.results(where, body, key)
        items, envelope = reading.items, reading.envelope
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
            reading, stored = await asyncio.to_thread(self._intake.hand_over, where, body, key)
            stand: Sequence[bool] | None = await asyncio.wrap_future(stored)
        except LimitError as error:
            raise _past_limit(error) from None
        except Exception as error:
            if "TooLarge" in type(error).__name__:
                raise _too_large("the events topic's max.message.bytes") from None
            log_failure("An event was not stored.", error)
            raise ServiceUnavailableException("The event may not have been stored. Send it again.") from None
        won, done = (repeat(True), "Queued.") if stand is None else (iter(stand), "Applied.")
        results = []
        for item in reading.items:
            stands, ignored = [next(won) for _ in resources_of(item)], ignored_for(item)
            if refusal := refusal_of(item):
                reason = refusal.reason + " The rest of it was taken." * bool(stands)
                results.append((HTTPStatus.UNPROCESSABLE_ENTITY, operation_outcome("error", "invalid", reason)))
            elif stands and not any(stands):
                message = "Not applied: a later version of this resource, its deletion or its patient's erasure stands."
                results.append((HTTPStatus.OK, operation_outcome("warning", "duplicate", message)))
            else:
                message = f"No facts: {ignored}." if ignored else done
                status = HTTPStatus.OK if key or ignored else HTTPStatus.CREATED
                results.append((status, operation_outcome("information", "informational", message)))
        return reading, results


def _too_large(limit: str) -> HTTPException:
    return HTTPException(f"The request is over the limit of {limit}. Split it.", status_code=413)


def _past_limit(error: LimitError) -> HTTPException:
    if error.retry_after:
        return HTTPException(str(error), status_code=429, headers={"Retry-After": str(error.retry_after)})
    return HTTPException(str(error), status_code=413)


def routes(intake: Intake, *, serves_risks: bool) -> Router:
    receiver = _Receiver(intake)

    async def limited(request: AnyRequest) -> None:
        try:
            intake.check_rate()
        except LimitError as error:
            raise _past_limit(error) from None
        if (request.content_length or 0) > MAX_EVENT_BYTES:
            raise _too_large(f"{MAX_EVENT_BYTES // 2**20} MiB")

    @post(
        "/",
        status_code=200,
        media_type=FHIR_JSON,
        summary="Send a Bundle of any type, one resource, NDJSON or HL7 v2",
    )
    async def send(request: AnyRequest) -> Reply:
        """Answers once the events are durable. A refused entry never stops the others."""
        return await receiver.take("POST /fhir", await request.body())

    @post("/{kind:str}", media_type=FHIR_JSON, summary="Send one resource")
    async def create(request: AnyRequest, kind: FromPath[str]) -> Reply:
        return await receiver.take(f"POST /fhir/{kind[:64]}", await request.body())

    @put("/{kind:str}", media_type=FHIR_JSON, summary="Send or correct one resource, known by ?identifier=")
    async def update_found(request: AnyRequest, kind: FromPath[str]) -> Reply:
        if not searched_identifier(url := f"{kind}?{request.url.query}"):
            raise HTTPException("Give the resource's id in the path, or ?identifier=system|value.", status_code=400)
        return await receiver.take(f"PUT /fhir/{kind[:64]}", await request.body(), url)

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

    @get("/metadata", opt=needs(Scope.PUBLISH, Scope.READ), media_type=FHIR_JSON, summary="The CapabilityStatement")
    async def metadata() -> dict[str, Any]:
        return capability_statement(intake.kinds, serves_risks=serves_risks)

    handlers = [metadata, send, create, update_found, update, remove]
    return Router(
        "/fhir",
        route_handlers=handlers,
        opt=needs(Scope.PUBLISH),
        before_request=limited,
        request_max_body_size=MAX_EVENT_BYTES,
        tags=["Events"],
    )
