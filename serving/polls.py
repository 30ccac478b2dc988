"""Answers the usual poll for a risk in the event loop, ahead of the framework and its threads."""

import re
from collections.abc import Callable
from urllib.parse import unquote

import msgspec
from litestar.types import HTTPScope

from serving.boards import Boards
from wardcast.service.callers import Scope
from wardcast.service.http import Shortcut

_ROUTE, _PATH = "/patients/{patient}/risk", re.compile(r"/patients/([^/]+)/risk")
_QUERY = re.compile(rb"(?:model=([\w.@%-]+))?")


def shortcut(boards: Boards, store_answers: Callable[[], bool]) -> Shortcut:
    """The usual poll is by a caller who may read every patient, under the own id of one who has had an episode.

    All else is left to the route in `serving.api`.
    """

    async def poll(scope: HTTPScope) -> bytes | None:
        path, query, caller = _PATH.fullmatch(scope["path"]), _QUERY.fullmatch(scope["query_string"]), scope["auth"]
        if not (path and query and scope["method"] == "GET" and Scope.READ in caller.scopes and store_answers()):
            return None
        if not (board := boards.at_once(unquote(query[1]) if query[1] else None)):
            return None
        scope["path_template"] = _ROUTE
        if not ((risk := await board.finder.poll(path[1])) and risk.episodes):
            return None
        boards.trail.read(caller.name, f"GET {_ROUTE}", board.stored.model.name, [path[1]])
        return msgspec.json.encode(board.answer(path[1], risk))

    return poll
