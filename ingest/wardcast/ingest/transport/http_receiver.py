"""The FHIR endpoints that take events."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from http import HTTPStatus
from itertools import repeat
from typing import Any
from urllib.parse import quote

import msgspec
from litestar import Response, Router, delete, get, post, put
from litestar.exceptions import HTTPException, ServiceUnavailableException
from litestar.params import FromPath

from wardcast.ingest.event_splitting import MAX_EVENT_BYTES
from wardcast.ingest.fhir.capabilities import build_capability_statement
from wardcast.ingest.fhir.references import parse_identifier_search, parse_resource_key
from wardcast.ingest.items import EventItem, ignored_reason_of, refusal_of, resources_of
from wardcast.ingest.transport.intake import EventIntake, IntakeLimitError
from wardcast.ingest.transport.messages import EventReading
from wardcast.records.events import Refusal
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.logs import log_failure
from wardcast.service.web.app_factory import AnyRequest
from wardcast.service.web.error_responses import FHIR_JSON, build_operation_outcome

FhirResponse = Response[dict[str, Any]]

_DELETED_HEADER = "x-medplum-deleted-resource"
"""A Medplum subscription reports a deletion with an empty POST, and the resource's Type/id in this header."""
_DRAIN_SECONDS = 30
_BODY_LIMIT = f"{MAX_EVENT_BYTES // 2**20} MiB"


class _Receiver:
    def __init__(self, intake: EventIntake) -> None:
        self._intake = intake

    async def posted(self, where: str, request: AnyRequest) -> FhirResponse:
        body = await self.body(request)
        if (deleted := request.headers.get(_DELETED_HEADER)) is None:
            return await self.take(where, body)
        if not (key := parse_resource_key(deleted.strip())):
            raise HTTPException("X-Medplum-Deleted-Resource must be a resource's Type/id.", status_code=400)
        return await self.delete(where, key)

    async def body(self, request: AnyRequest) -> bytes:
        """Return a request's body, or refuse the request as past a limit."""
        stream = request.stream()
        chunks = []
        size = 0
        try:
            self._check_limits(request.content_length or 0)
        except HTTPException:
            if "100-continue" not in request.headers.get("expect", "").casefold():
                await _drain(stream)
            raise
        async for chunk in stream:
            chunks.append(chunk)
            size += len(chunk)
            if size > MAX_EVENT_BYTES:
                chunks.clear()
                await _drain(stream)
                raise _too_large(_BODY_LIMIT)
        return b"".join(chunks)

    def _check_limits(self, size: int) -> None:
        try:
            self._intake.check_rate()
        except IntakeLimitError as error:
            raise _past_limit(error) from None
        if size > MAX_EVENT_BYTES:
            raise _too_large(_BODY_LIMIT)

    async def delete(self, where: str, key: str) -> FhirResponse:
        entry = {"request": {"method": "DELETE", "url": key}}
        body = msgspec.json.encode({"resourceType": "Bundle", "type": "batch", "entry": [entry]})
        _, [(status, outcome)] = await self.results(where, body, None)
        return Response(outcome, status_code=status, media_type=FHIR_JSON)

    async def take(self, where: str, body: bytes, key: str | None = None) -> FhirResponse:
        reading, results = await self.results(where, body, key)
        items, envelope = reading.items, reading.envelope
        refused_whole = len(items) == 1 and isinstance(items[0], Refusal) and items[0].where == where
        if len(items) == 1 and (refused_whole or not envelope or envelope.resource_type != "Bundle"):
            [item], [(status, outcome)] = items, results
            taken = () if refusal_of(item) or ignored_reason_of(item) else resources_of(item)
            headers = {"Location": f"/fhir/{quote(taken[0].key)}"} if taken else None
            status = HTTPStatus.BAD_REQUEST if isinstance(item, Refusal) and not envelope else status
            return Response(outcome, status_code=status, headers=headers, media_type=FHIR_JSON)
        kind = "transaction" if envelope and envelope.type == "transaction" else "batch"
        entries = [_entry(item, status, outcome) for item, (status, outcome) in zip(items, results, strict=True)]
        bundle = {
            "resourceType": "Bundle",
            "type": f"{kind}-response",
            **({"entry": entries} if entries else {}),
        }
        nothing_taken = bool(items) and all(refusal_of(item) and not _has_content(item) for item in items)
        return Response(bundle, status_code=422 if nothing_taken else 200, media_type=FHIR_JSON)

    async def results(
        self, where: str, body: bytes, key: str | None
    ) -> tuple[EventReading, list[tuple[HTTPStatus, dict[str, Any]]]]:
        """Wait until the event is durable, then say what became of each item."""
        try:
            reading, stored = await asyncio.to_thread(self._intake.accept_event, where, body, key)
            stand: Sequence[bool] | None = await asyncio.wrap_future(stored)
        except IntakeLimitError as error:
            raise _past_limit(error) from None
        except Exception as error:
            if "TooLarge" in type(error).__name__:
                raise _too_large("the events topic's max.message.bytes") from None
            log_failure("An event was not stored.", error)
            raise ServiceUnavailableException("The event may not have been stored. Send it again.") from None
        won, done = (repeat(True), "Queued.") if stand is None else (iter(stand), "Applied.")
        results = []
        for item in reading.items:
            stands, ignored = [next(won) for _ in resources_of(item)], ignored_reason_of(item)
            if refusal := refusal_of(item):
                reason = refusal.reason + " The rest of it was taken." * _has_content(item)
                results.append((HTTPStatus.UNPROCESSABLE_ENTITY, build_operation_outcome("error", "invalid", reason)))
            elif stands and not any(stands):
                message = "Not applied: a later version of this resource, its deletion or its patient's erasure stands."
                results.append((HTTPStatus.OK, build_operation_outcome("warning", "duplicate", message)))
            else:
                message = f"No facts: {ignored}." if ignored else done
                status = HTTPStatus.OK if key or ignored else HTTPStatus.CREATED
                results.append((status, build_operation_outcome("information", "informational", message)))
        return reading, results


def _has_content(item: EventItem) -> bool:
    """Return whether an item gives anything but tombstones."""
    return any(resource.facts or resource.deferred or resource.links for resource in resources_of(item))


def _entry(item: EventItem, status: HTTPStatus, outcome: dict[str, Any]) -> dict[str, Any]:
    """Return a response Bundle's entry. One that created something says where it is."""
    response: dict[str, Any] = {"status": f"{status.value} {status.phrase}"}
    if status == HTTPStatus.CREATED and (created := resources_of(item)):
        response["location"] = quote(created[0].key)
    return {"response": response | {"outcome": outcome}}


async def _drain(stream: AsyncIterator[bytes]) -> None:
    """Read and discard the rest of a refused body. A client that is still sending would get a reset, not the answer."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in stream:
                pass


def _too_large(limit: str) -> HTTPException:
    return HTTPException(f"The request is over the limit of {limit}. Split it.", status_code=413)


def _past_limit(error: IntakeLimitError) -> HTTPException:
    if error.retry_after:
        return HTTPException(str(error), status_code=429, headers={"Retry-After": str(error.retry_after)})
    return HTTPException(str(error), status_code=413)


def create_fhir_router(intake: EventIntake, *, serves_risks: bool) -> Router:
    receiver = _Receiver(intake)

    @post(
        "/",
        status_code=200,
        media_type=FHIR_JSON,
        summary="Send a Bundle of any type, one resource, NDJSON or HL7 v2",
    )
    async def send(request: AnyRequest) -> FhirResponse:
        """Answers once the events are durable. A refused entry never stops the others."""
        return await receiver.posted("POST /fhir", request)

    @post("/{kind:str}", media_type=FHIR_JSON, summary="Send one resource")
    async def create(request: AnyRequest, kind: FromPath[str]) -> FhirResponse:
        return await receiver.posted(f"POST /fhir/{kind[:64]}", request)

    @put("/{kind:str}", media_type=FHIR_JSON, summary="Send or correct one resource, known by ?identifier=")
    async def update_found(request: AnyRequest, kind: FromPath[str]) -> FhirResponse:
        if not parse_identifier_search(url := f"{kind}?{request.url.query}"):
            raise HTTPException("Give the resource's id in the path, or ?identifier=system|value.", status_code=400)
        return await receiver.take(f"PUT /fhir/{kind[:64]}", await receiver.body(request), url)

    @put("/{kind:str}/{own_id:str}", media_type=FHIR_JSON, summary="Send or correct one resource")
    async def update(request: AnyRequest, kind: FromPath[str], own_id: FromPath[str]) -> FhirResponse:
        return await receiver.take(
            f"PUT /fhir/{kind[:64]}/{own_id[:256]}", await receiver.body(request), f"{kind}/{own_id}"
        )

    @delete(
        "/{kind:str}/{own_id:str}",
        status_code=200,
        media_type=FHIR_JSON,
        summary="Take a resource's facts back",
    )
    async def remove(kind: FromPath[str], own_id: FromPath[str]) -> FhirResponse:
        return await receiver.delete(f"DELETE /fhir/{kind[:64]}/{own_id[:256]}", f"{kind}/{own_id}")

    @get(
        "/metadata",
        opt=require_any_scope(AccessScope.PUBLISH, AccessScope.READ),
        media_type=FHIR_JSON,
        summary="The CapabilityStatement",
    )
    async def metadata() -> dict[str, Any]:
        return build_capability_statement(intake.resource_types, serves_risks=serves_risks)

    handlers = [metadata, send, create, update_found, update, remove]
    return Router(
        "/fhir",
        route_handlers=handlers,
        opt=require_any_scope(AccessScope.PUBLISH),
        request_max_body_size=None,  # `_Receiver.body` keeps the limit
        tags=["Events"],
    )
