"""Who is calling, and what they may do."""

from enum import StrEnum
from typing import Any

from msgspec import Struct


class AccessScope(StrEnum):
    PUBLISH = "publish"
    READ = "read"
    ADMIN = "admin"
    MONITOR = "monitor"
    ONE_PATIENT = "one patient"  # only a SMART token has it
    HOOKS = "hooks"  # only an EHR's CDS Hooks token has it


GRANTABLE_SCOPES = (AccessScope.PUBLISH, AccessScope.READ, AccessScope.ADMIN, AccessScope.MONITOR)
VIEWER_SCOPES = (AccessScope.READ, AccessScope.ADMIN, AccessScope.ONE_PATIENT)


class Caller(Struct, frozen=True):
    name: str
    scopes: frozenset[AccessScope]
    expires: int
    patient: str | None = None  # the one whom ONE_PATIENT allows
    token: bytes = b""  # a static token's digest


class CredentialsRejectedError(Exception):
    """A token is not accepted. The message says why, and never quotes it."""


def require_any_scope(*scopes: AccessScope) -> dict[str, Any]:
    """A route's options, if any one of these scopes may use it."""
    return {"scopes": scopes}


PUBLIC_ROUTE: dict[str, Any] = {"scopes": None}
