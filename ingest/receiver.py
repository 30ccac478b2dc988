"""The FHIR endpoints that take events."""

import asyncio
import codecs
import gzip
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from http import HTTPStatus
from io import BytesIO
from itertools import islice
from typing import Any
from urllib.parse import quote

import msgspec
from litestar import Response, Router, delete, post, put
from litestar.exceptions import HTTPException, ServiceUnavailableException
from litestar.params import FromPath

from ingest.fhir.elements import UNREADABLE
from ingest.fhir.reader import MAX_ENTRIES, FhirReader, Ignored, Item, deletion, standing_part
from ingest.streams import GZIP, MAX_EVENT_BYTES, read_events, stream_events
from wardcast.errors import WardcastError
from wardcast.model.facts import Refusal, Resource
from wardcast.service.http import FHIR_JSON, AnyRequest, operation_outcome

Submit = Callable[[Sequence[Resource], Sequence[Refusal]], Future[list[bool]]]
Reply = Response[dict[str, Any]]


class _Envelope(msgspec.Struct, rename="camel"):
    resource_type: object = None
    type: object = None


@dataclass(frozen=True)
class Receiver:
    reader: FhirReader
    submit: Submit
    now: Callable[[], int]  # a stamp far ahead of this is refused

    def hand_over(self, items: Sequence[Item]) -> Future[list[bool]]:
        resources = [resource for item in items if (resource := standing_part(item))]
        return self.submit(resources, [item for item in items if isinstance(item, Refusal)])

    def read_body(self, body: bytes, where: str, key: str | None) -> tuple[list[Item], _Envelope | None]:
        """Return a request's items, and what its JSON says that it is, if it is one JSON object."""
        if body.startswith(GZIP):
            try:
                body = gzip.GzipFile(fileobj=BytesIO(body)).read(MAX_EVENT_BYTES + 1)
            except (EOFError, OSError, zlib.error) as error:
                return [Refusal(where, f"The gzip data is cut off or damaged: {error}.", body)], None
        if len(body) > MAX_EVENT_BYTES:
            raise _too_large(f"{MAX_EVENT_BYTES // 2**20} MiB once decompressed")
        body = body.removeprefix(codecs.BOM_UTF8)
        try:
            envelope: _Envelope | None = msgspec.json.decode(body, type=_Envelope)
        except UNREADABLE:
            envelope = None
        items: Iterable[Item]
        if envelope or key or not body.strip():
            items = self.reader.read(body, where, self.now(), key)
        else:
            items = read_events(self.reader, stream_events(BytesIO(body), where), self.now())
        if len(items := list(islice(items, MAX_ENTRIES + 1))) > MAX_ENTRIES:
            raise _too_large(f"{MAX_ENTRIES:,} resources")
        return items, envelope

    async def take(self, request: AnyRequest, where: str, key: str | None = None) -> Reply:
        items, envelope = await asyncio.to_thread(self.read_body, await request.body(), where, key)
        results = await self.results(items, HTTPStatus.OK if key else HTTPStatus.CREATED)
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

    async def results(self, items: Sequence[Item], applied: HTTPStatus) -> list[tuple[HTTPStatus, dict[str, Any]]]:
        """Wait for the commit, then say what became of each item."""
        try:
            won = iter(await asyncio.wrap_future(self.hand_over(items)))
        except Exception:
            raise ServiceUnavailableException("The event was not stored. Send it again.") from None
        results = []
        for item in items:
            stands = next(won) if standing_part(item) else True
            if isinstance(item, Refusal):
                results.append((HTTPStatus.UNPROCESSABLE_ENTITY, operation_outcome("error", "invalid", item.reason)))
            elif not stands:
                message = "Not applied: a later version of this resource, or its deletion, stands."
                results.append((HTTPStatus.OK, operation_outcome("warning", "duplicate", message)))
            else:
                message = f"No facts: {item.reason}." if isinstance(item, Ignored) else "Applied."
                status = HTTPStatus.OK if isinstance(item, Ignored) else applied
                results.append((status, operation_outcome("information", "informational", message)))
        return results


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
        """Answers once the events are stored and applied. A refused entry never stops the others."""
        return await receiver.take(request, "POST /fhir")

    @post("/{kind:str}", media_type=FHIR_JSON, summary="Send one resource")
    async def create(request: AnyRequest, kind: FromPath[str]) -> Reply:
        return await receiver.take(request, f"POST /fhir/{kind[:64]}")

    @put("/{kind:str}/{own_id:str}", media_type=FHIR_JSON, summary="Send or correct one resource")
    async def update(request: AnyRequest, kind: FromPath[str], own_id: FromPath[str]) -> Reply:
        return await receiver.take(request, f"PUT /fhir/{kind[:64]}/{own_id[:256]}", f"{kind}/{own_id}")

    @delete(
        "/{kind:str}/{own_id:str}",
        status_code=200,
        media_type=FHIR_JSON,
        summary="Take a resource's facts back",
    )
    async def remove(kind: FromPath[str], own_id: FromPath[str]) -> Reply:
        try:
            item: Item = deletion(f"{kind}/{own_id}")
        except WardcastError as error:
            item = Refusal(f"DELETE /fhir/{kind}/{own_id[:256]}", f"This deletion {error}", b"")
        [(status, outcome)] = await receiver.results([item], HTTPStatus.OK)
        return Response(outcome, status_code=status, media_type=FHIR_JSON)

    handlers = [send, create, update, remove]
    return Router(
        "/fhir",
        route_handlers=handlers,
        before_request=limited,
        request_max_body_size=MAX_EVENT_BYTES,
        tags=["Events"],
    )
