"""The HTTP routes under `/fhir` that take events: POST, PUT and DELETE, as a FHIR server has them.

Each route hands its body to `EventIntake`, waits until the event is durable, and answers with an OperationOutcome, or
with a response Bundle that has one for each entry.

An *event* is one request's body, and an *item* is one resource or HL7 v2 message in it. A *reading* is the event with
what became of each item: it was read into *facts* (values of the model's variables), ignored or refused.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from http import HTTPStatus
from itertools import repeat
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from litestar import Response, Router, delete, get, post, put
from litestar.exceptions import HTTPException, ServiceUnavailableException
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath

from wardcast.ingest.event_splitting import MAX_EVENT_BYTES
from wardcast.ingest.fhir.capabilities import build_capability_statement
from wardcast.ingest.fhir.references import parse_identifier_search, parse_resource_key
from wardcast.ingest.items import EventItem, ignored_reason_of, refusal_of, resources_of
from wardcast.ingest.transport.intake import EventIntake, IntakeLimitError
from wardcast.ingest.transport.messages import EventReading, JsonEnvelope
from wardcast.records.events import Refusal
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.logs import log_failure
from wardcast.service.web.app_factory import AnyRequest
from wardcast.service.web.error_responses import FHIR_JSON, build_operation_outcome

FhirResponse = Response[dict[str, Any]]

_MEDPLUM_DELETED_HEADER = "x-medplum-deleted-resource"
"""A Medplum subscription reports a deletion with an empty POST, and the resource's Type/id in this header."""
_DISCARD_TIMEOUT_SECONDS = 30
_BODY_LIMIT_TEXT = f"{MAX_EVENT_BYTES // 2**20} MiB"


def create_fhir_router(intake: EventIntake, *, serves_risks: bool) -> Router:
    """Return the router for `/fhir`. Sending to it needs the `publish` scope.

    `serves_risks` says whether this process also serves RiskAssessments, which the CapabilityStatement then lists.
    """

    @get(
        "/metadata",
        opt=require_any_scope(AccessScope.PUBLISH, AccessScope.READ),
        media_type=FHIR_JSON,
        summary="The CapabilityStatement",
    )
    async def metadata() -> dict[str, Any]:
        return build_capability_statement(intake.resource_types, serves_risks=serves_risks)

    return Router(
        "/fhir",
        route_handlers=[metadata, *_create_event_routes(_FhirReceiver(intake))],
        opt=require_any_scope(AccessScope.PUBLISH),
        request_max_body_size=None,  # `_FhirReceiver._read_body` enforces the limit
        tags=["Events"],
    )


def _create_event_routes(receiver: "_FhirReceiver") -> list[HTTPRouteHandler]:
    """Return the routes that take events. In their paths, `kind` is the resource's type and `own_id` is its id.

    Each passes on a `where`, which names the request in refusals, with the sender's text cut to a safe length.
    """

    @post(
        "/",
        status_code=200,
        media_type=FHIR_JSON,
        summary="Send a Bundle of any type, one resource, NDJSON or HL7 v2",
    )
    async def send(request: AnyRequest) -> FhirResponse:
        """Answers once the events are durable. A refused entry never stops the others."""
        return await receiver.handle_post("POST /fhir", request)

    @post("/{kind:str}", media_type=FHIR_JSON, summary="Send one resource")
    async def create(request: AnyRequest, kind: FromPath[str]) -> FhirResponse:
        return await receiver.handle_post(f"POST /fhir/{kind[:64]}", request)

    @put("/{kind:str}", media_type=FHIR_JSON, summary="Send or correct one resource, known by ?identifier=")
    async def update_found(request: AnyRequest, kind: FromPath[str]) -> FhirResponse:
        search_url = f"{kind}?{request.url.query}"
        if not parse_identifier_search(search_url):
            raise HTTPException("Give the resource's id in the path, or ?identifier=system|value.", status_code=400)
        return await receiver.handle_put(f"PUT /fhir/{kind[:64]}", request, key=search_url)

    @put("/{kind:str}/{own_id:str}", media_type=FHIR_JSON, summary="Send or correct one resource")
    async def update(request: AnyRequest, kind: FromPath[str], own_id: FromPath[str]) -> FhirResponse:
        return await receiver.handle_put(f"PUT /fhir/{kind[:64]}/{own_id[:256]}", request, key=f"{kind}/{own_id}")

    @delete(
        "/{kind:str}/{own_id:str}",
        status_code=200,
        media_type=FHIR_JSON,
        summary="Take a resource's facts back",
    )
    async def remove(kind: FromPath[str], own_id: FromPath[str]) -> FhirResponse:
        return await receiver.handle_delete(f"DELETE /fhir/{kind[:64]}/{own_id[:256]}", key=f"{kind}/{own_id}")

    return [send, create, update_found, update, remove]


class _ItemResult(NamedTuple):
    """What became of one resource or message in a request, as the sender is to hear it."""

    item: EventItem
    status: HTTPStatus
    operation_outcome: dict[str, Any]


class _FhirReceiver:
    """Does the work behind the routes."""

    def __init__(self, intake: EventIntake) -> None:
        self._intake = intake

    async def handle_post(self, where: str, request: AnyRequest) -> FhirResponse:
        """Take a POSTed event, or the deletion that a Medplum subscription reports with a POST."""
        body = await self._read_body(request)
        deleted_resource = request.headers.get(_MEDPLUM_DELETED_HEADER)
        if deleted_resource is None:
            return await self._store_and_respond(where, body, key=None)
        key = parse_resource_key(deleted_resource.strip())
        if not key:
            raise HTTPException("X-Medplum-Deleted-Resource must be a resource's Type/id.", status_code=400)
        return await self.handle_delete(where, key)

    async def handle_put(self, where: str, request: AnyRequest, key: str) -> FhirResponse:
        """Take a version of the resource that `key` names, as "Type/id" or "Type?identifier=..."."""
        return await self._store_and_respond(where, await self._read_body(request), key)

    async def handle_delete(self, where: str, key: str) -> FhirResponse:
        """Delete a resource. The deletion is written as a batch Bundle, so that it travels like any other event."""
        entry = {"request": {"method": "DELETE", "url": key}}
        body = msgspec.json.encode({"resourceType": "Bundle", "type": "batch", "entry": [entry]})
        reading, became_current = await self._store(where, body, key=None)
        [result] = _describe_results(reading, became_current)
        return Response(result.operation_outcome, status_code=result.status, media_type=FHIR_JSON)

    async def _read_body(self, request: AnyRequest) -> bytes:
        """Return a request's body. Raise 429 if it is over the rate limit, or 413 if it is too large."""
        stream = request.stream()
        try:
            self._check_limits(request.content_length or 0)
        except HTTPException:
            # A client that waits for "100 Continue" has sent no body, and reading would invite it to.
            if "100-continue" not in request.headers.get("expect", "").casefold():
                await _discard_body(stream)
            raise
        chunks = []
        size_bytes = 0
        async for chunk in stream:
            chunks.append(chunk)
            size_bytes += len(chunk)
            if size_bytes > MAX_EVENT_BYTES:
                chunks.clear()
                await _discard_body(stream)
                raise _too_large_error(_BODY_LIMIT_TEXT)
        return b"".join(chunks)

    def _check_limits(self, content_length: int) -> None:
        try:
            self._intake.check_rate()
        except IntakeLimitError as error:
            raise _to_http_error(error) from None
        if content_length > MAX_EVENT_BYTES:
            raise _too_large_error(_BODY_LIMIT_TEXT)

    async def _store_and_respond(self, where: str, body: bytes, key: str | None) -> FhirResponse:
        reading, became_current = await self._store(where, body, key)
        results = _describe_results(reading, became_current)
        if _needs_bundle_response(reading):
            return _build_bundle_response(results, reading.envelope)
        return _build_single_response(results[0], reading.envelope)

    async def _store(self, where: str, body: bytes, key: str | None) -> tuple[EventReading, Sequence[bool] | None]:
        """Hand an event to the intake, and wait until it is durable.

        Return its reading, and whether each resource became the current version (None if the event was only queued).
        """
        try:
            reading, stored = await asyncio.to_thread(self._intake.accept_event, where, body, key)
            return reading, await asyncio.wrap_future(stored)
        except IntakeLimitError as error:
            raise _to_http_error(error) from None
        except Exception as error:
            if "TooLarge" in type(error).__name__:  # Kafka refused the message for its size
                raise _too_large_error("the events topic's max.message.bytes") from None
            log_failure("An event was not stored.", error)
            raise ServiceUnavailableException("The event may not have been stored. Send it again.") from None


def _describe_results(reading: EventReading, became_current: Sequence[bool] | None) -> list[_ItemResult]:
    """Return a status and an OperationOutcome for each item. `became_current` is as `_FhirReceiver._store` gives it."""
    remaining_flags = repeat(True) if became_current is None else iter(became_current)
    success_message = "Queued." if became_current is None else "Applied."
    was_put = bool(reading.event.key)
    results = []
    for item in reading.items:
        item_flags = [next(remaining_flags) for _ in resources_of(item)]
        if refusal := refusal_of(item):
            status = HTTPStatus.UNPROCESSABLE_ENTITY
            message = f"{refusal.reason} The rest of it was taken." if _has_content(item) else refusal.reason
            outcome = build_operation_outcome("error", "invalid", message)
        elif item_flags and not any(item_flags):
            status = HTTPStatus.OK
            message = "Not applied: a later version of this resource, its deletion or its patient's erasure stands."
            outcome = build_operation_outcome("warning", "duplicate", message)
        elif ignored_reason := ignored_reason_of(item):
            status = HTTPStatus.OK
            outcome = build_operation_outcome("information", "informational", f"No facts: {ignored_reason}.")
        else:
            status = HTTPStatus.OK if was_put else HTTPStatus.CREATED
            outcome = build_operation_outcome("information", "informational", success_message)
        results.append(_ItemResult(item, status, outcome))
    return results


def _has_content(item: EventItem) -> bool:
    """Return whether an item gives anything but tombstones, the empty versions that only take back earlier ones."""
    return any(resource.facts or resource.deferred or resource.links for resource in resources_of(item))


def _needs_bundle_response(reading: EventReading) -> bool:
    """Return whether to answer with a Bundle. A lone resource, or a body refused whole, gets an OperationOutcome."""
    if len(reading.items) != 1:
        return True
    [item] = reading.items
    is_refused_whole = isinstance(item, Refusal) and item.where == reading.event.where
    is_bundle = reading.envelope is not None and reading.envelope.resource_type == "Bundle"
    return is_bundle and not is_refused_whole


def _build_single_response(result: _ItemResult, envelope: JsonEnvelope | None) -> FhirResponse:
    """Return the OperationOutcome for a request's only item, with a Location header if it was read."""
    item = result.item
    resources_read = () if refusal_of(item) or ignored_reason_of(item) else resources_of(item)
    headers = {"Location": f"/fhir/{quote(resources_read[0].key)}"} if resources_read else None
    is_malformed = isinstance(item, Refusal) and not envelope  # refused, and not even a JSON object
    status = HTTPStatus.BAD_REQUEST if is_malformed else result.status
    return Response(result.operation_outcome, status_code=status, headers=headers, media_type=FHIR_JSON)


def _build_bundle_response(results: Sequence[_ItemResult], envelope: JsonEnvelope | None) -> FhirResponse:
    """Return a response Bundle with an entry for each item. Its status is 422 only if all were refused outright."""
    is_transaction = envelope is not None and envelope.type == "transaction"
    bundle: dict[str, Any] = {
        "resourceType": "Bundle",
        "type": "transaction-response" if is_transaction else "batch-response",
    }
    if results:  # FHIR forbids an empty array
        bundle["entry"] = [_build_bundle_entry(result) for result in results]
    all_refused = bool(results) and all(refusal_of(result.item) and not _has_content(result.item) for result in results)
    return Response(bundle, status_code=422 if all_refused else 200, media_type=FHIR_JSON)


def _build_bundle_entry(result: _ItemResult) -> dict[str, Any]:
    """Return one entry of a response Bundle. An entry that created a resource gives its location."""
    response: dict[str, Any] = {"status": f"{result.status.value} {result.status.phrase}"}
    if result.status == HTTPStatus.CREATED and (created := resources_of(result.item)):
        response["location"] = quote(created[0].key)
    response["outcome"] = result.operation_outcome
    return {"response": response}


async def _discard_body(stream: AsyncIterator[bytes]) -> None:
    """Read and drop the rest of a refused body. Otherwise a client that is still sending gets only a reset."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_DISCARD_TIMEOUT_SECONDS):
            async for _ in stream:
                pass


def _too_large_error(limit: str) -> HTTPException:
    return HTTPException(f"The request is over the limit of {limit}. Split it.", status_code=413)


def _to_http_error(error: IntakeLimitError) -> HTTPException:
    """Return 429 with Retry-After if waiting will help, and otherwise 413."""
    if error.retry_after:
        return HTTPException(str(error), status_code=429, headers={"Retry-After": str(error.retry_after)})
    return HTTPException(str(error), status_code=413)
