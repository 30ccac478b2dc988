"""The CapabilityStatement."""

from collections.abc import Collection
from importlib.metadata import version
from typing import Any

from wardcast.records.times import format_instant, wall_clock_time

_BATCH = "A Bundle of any type is applied as a batch: a refused entry never stops the others."


def build_capability_statement(kinds: Collection[str], *, serves_risks: bool) -> dict[str, Any]:
    """`kinds` are the resource types that the model reads."""
    resources: list[dict[str, Any]] = [
        {
            "type": kind,
            "interaction": [{"code": code} for code in ("create", "update", "delete")],
            "updateCreate": True,
            "conditionalDelete": "not-supported",
        }
        for kind in sorted(kinds)
    ]
    if serves_risks:
        search = {"interaction": [{"code": "search-type"}], "searchParam": [{"name": "patient", "type": "reference"}]}
        resources.append({"type": "RiskAssessment", **search})
    rest = {
        "mode": "server",
        "documentation": "Takes R4 and R5, in JSON and XML, and answers in R4 JSON. Resources cannot be read back.",
        "resource": resources,
        "interaction": [{"code": "batch", "documentation": _BATCH}],
    }
    return {
        "resourceType": "CapabilityStatement",
        "status": "active",
        "date": format_instant(wall_clock_time()),
        "kind": "instance",
        "software": {"name": "Wardcast", "version": version("wardcast")},
        "implementation": {"description": "Wardcast's receiver of events"},
        "fhirVersion": "4.0.1",
        "format": ["json", "xml"],
        "rest": [rest],
    }
