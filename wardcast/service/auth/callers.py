"""Who is calling, which permissions (scopes) they have, and how a route states the scopes that it needs.

`wardcast.service.web.app_factory` compares the two on each request.
"""

from enum import StrEnum
from typing import Any

from msgspec import Struct


class AccessScope(StrEnum):
    """A permission that a caller can hold."""

    PUBLISH = "publish"  # send events in
    READ = "read"  # see every patient's risks, and acknowledge, snooze or dismiss alerts
    ADMIN = "admin"  # change the model, erase patients, and see the feeds and the audit trail
    MONITOR = "monitor"  # read metrics and reports, which name no patient
    ONE_PATIENT = "one patient"  # see the one patient that a SMART on FHIR token names
    HOOKS = "hooks"  # call the CDS Hooks services; only an EHR's CDS Hooks token has it


GRANTABLE_SCOPES = (AccessScope.PUBLISH, AccessScope.READ, AccessScope.ADMIN, AccessScope.MONITOR)
"""The scopes that an operator can give to a static token."""
VIEWER_SCOPES = (AccessScope.READ, AccessScope.ADMIN, AccessScope.ONE_PATIENT)
"""A caller needs one of these to sign in to the web pages."""


class Caller(Struct, frozen=True):
    """A person or program whose credentials are accepted. Sessions store these, so the fields keep their names."""

    name: str  # as the audit trail shows it
    scopes: frozenset[AccessScope]
    expires: int  # when the credentials end, in ms since the epoch; `NEVER`, a time past all others, if they do not
    patient: str | None = None  # the id of the patient whom ONE_PATIENT allows
    token: bytes = b""  # the SHA-256 digest of the static token, if they used one


class CredentialsRejectedError(Exception):
    """A token or a sign-in is not accepted. The message says why, and never quotes the token."""


def require_any_scope(*scopes: AccessScope) -> dict[str, Any]:
    """Return the Litestar `opt` for a route that is open to callers with at least one of these scopes."""
    return {"scopes": scopes}


PUBLIC_ROUTE: dict[str, Any] = {"scopes": None}
"""The Litestar `opt` for a route that needs no scope. A route that states neither refuses everyone."""
