"""Answers the usual poll for a risk in the event loop, ahead of the framework and its threads."""

import re
from collections.abc import Callable
from urllib.parse import unquote

import msgspec
from litestar.types import HTTPScope

from wardcast.service.auth.callers import AccessScope
from wardcast.service.web.app_factory import FastPath
from wardcast.serving.access.patient_access import PatientAccess

_ROUTE, _PATH = "/patients/{patient}/risk", re.compile(r"/patients/([^/]+)/risk")
_QUERY = re.compile(rb"(?:model=([\w.@%-]+))?")


def create_poll_fast_path(boards: PatientAccess, store_answers: Callable[[], bool]) -> FastPath:
    """The usual poll is by a caller who may read every patient, under the own id of one who has had an episode.

    All else is left to the route in `serving.api`.
    """

    async def poll(scope: HTTPScope) -> bytes | None:
        path, query, caller = _PATH.fullmatch(scope["path"]), _QUERY.fullmatch(scope["query_string"]), scope["auth"]
        if not (path and query and scope["method"] == "GET" and AccessScope.READ in caller.scopes and store_answers()):
            return None
        if not (board := boards.cached_service(unquote(query[1]) if query[1] else None)):
            return None
        scope["path_template"] = _ROUTE
        if not ((risk := await board.repository.poll(path[1])) and risk.episodes):
            return None
        boards.audit_writer.record_read(caller.name, f"GET {_ROUTE}", board.stored_model.model.name, [path[1]])
        return msgspec.json.encode(board.build_response(path[1], risk))

    return poll
