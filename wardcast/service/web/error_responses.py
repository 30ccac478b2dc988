"""Words a refusal or a failure: as an OperationOutcome under /fhir, and elsewhere as plain JSON."""

from collections.abc import Callable
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from wardcast.service.logs import log_failure

FHIR_JSON = "application/fhir+json"


def build_operation_outcome(severity: str, code: str, diagnostics: str) -> dict[str, Any]:
    issue = {"severity": severity, "code": code, "diagnostics": diagnostics}
    return {"resourceType": "OperationOutcome", "issue": [issue]}


def build_error_response(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    if not isinstance(error, HTTPException):
        log_failure("A request failed.", error)
        if isinstance(error, OperationalError | PoolTimeoutError):
            error = HTTPException("The store is not answering. Try again.", status_code=503)
        else:
            error = HTTPException("The request failed. The service's log has the cause.", status_code=500)
    status, detail = error.status_code, error.detail
    if isinstance(error.extra, list):
        detail = " ".join(f"{problem.get('key')}: {problem.get('message')}." for problem in error.extra)
    if request.scope["path"].startswith("/fhir"):
        codes = {
            401: "login",
            403: "forbidden",
            404: "not-found",
            405: "not-supported",
            413: "too-long",
            429: "throttled",
        }
        outcome = build_operation_outcome(
            "error", codes.get(status, "invalid" if status < 500 else "transient"), detail
        )
        return Response(outcome, status_code=status, headers=error.headers, media_type=FHIR_JSON)
    return Response({"detail": detail}, status_code=status, headers=error.headers)


def create_error_handler(status: int) -> Callable[[Request[Any, Any, Any], Exception], Response[Any]]:
    """Return a handler that answers with an error's own message."""
    return lambda request, error: build_error_response(request, HTTPException(str(error), status_code=status))
