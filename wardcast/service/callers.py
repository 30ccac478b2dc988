"""Who is calling, and what they may do."""

from enum import StrEnum
from typing import Any

from msgspec import Struct


class Scope(StrEnum):
    PUBLISH = "publish"
    READ = "read"
    ADMIN = "admin"
    MONITOR = "monitor"
    ONE_PATIENT = "one patient"  # only a SMART token has it
    HOOKS = "hooks"  # only an EHR's CDS Hooks token has it


GRANTABLE = (Scope.PUBLISH, Scope.READ, Scope.ADMIN, Scope.MONITOR)
VIEWERS = (Scope.READ, Scope.ADMIN, Scope.ONE_PATIENT)


class Caller(Struct, frozen=True):
    name: str
    scopes: frozenset[Scope]
    expires: int
    patient: str | None = None  # the one whom ONE_PATIENT allows
    token: bytes = b""  # a static token's digest


class RefusedError(Exception):
    """A token is not accepted. The message says why, and never quotes it."""


def needs(*scopes: Scope) -> dict[str, Any]:
    """A route's options, if any one of these scopes may use it."""
    return {"scopes": scopes}


OPEN: dict[str, Any] = {"scopes": None}
