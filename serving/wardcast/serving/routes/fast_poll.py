"""A fast path for the commonest request, `GET /patients/{patient}/risk`.

It answers in the event loop, ahead of Litestar's router and its threads, with the same body and audit entry as the
ordinary route in `patient_risks`. Anything unusual is left to that route.
"""

import re
from collections.abc import Callable
from urllib.parse import unquote

import msgspec
from litestar.types import HTTPScope

from wardcast.service.auth.callers import AccessScope
from wardcast.service.web.app_factory import FastPath
from wardcast.serving.access.patient_access import PatientAccess

_PATH_TEMPLATE = "/patients/{patient}/risk"
_PATH_PATTERN = re.compile(r"/patients/(?P<patient>[^/]+)/risk")
_QUERY_PATTERN = re.compile(rb"(?:model=(?P<model>[\w.@%-]+))?")


def create_poll_fast_path(access: PatientAccess, is_store_responsive: Callable[[], bool]) -> FastPath:
    """Return a function that answers a poll with JSON, or with None to leave the request to the router.

    It answers only a caller who may read every patient, and only for the stored id (not an alias) of a patient who
    has had an episode (a period at risk). An id with none may have been merged into another, which the router follows.
    """

    async def answer_poll(scope: HTTPScope) -> bytes | None:
        path = _PATH_PATTERN.fullmatch(scope["path"])
        query = _QUERY_PATTERN.fullmatch(scope["query_string"])
        if not (path and query and scope["method"] == "GET"):
            return None
        caller = scope["auth"]
        if AccessScope.READ not in caller.scopes or not is_store_responsive():
            return None
        service = access.cached_service(unquote(query["model"]) if query["model"] else None)
        if not service:
            return None
        scope["path_template"] = _PATH_TEMPLATE  # the router would set this, and the latency metric reads it
        patient_id = path["patient"]
        risk = await service.repository.poll(patient_id)
        if not (risk and risk.episodes):
            return None
        model_name = service.stored_model.model.name
        access.audit_writer.record_read(caller.name, f"GET {_PATH_TEMPLATE}", model_name, [patient_id])
        return msgspec.json.encode(service.build_response(patient_id, risk))

    return answer_poll
