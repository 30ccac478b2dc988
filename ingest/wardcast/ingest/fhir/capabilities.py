"""Builds the CapabilityStatement that `GET /fhir/metadata` returns, which tells a FHIR client what it may send."""

from collections.abc import Collection
from importlib.metadata import version
from typing import Any

from wardcast.records.times import format_instant, wall_clock_time

_BATCH_DOCUMENTATION = "A Bundle of any type is applied as a batch: a refused entry never stops the others."


def build_capability_statement(resource_types: Collection[str], *, serves_risks: bool) -> dict[str, Any]:
    """Return this server's CapabilityStatement, as R4 JSON.

    `resource_types` are the types that the model reads, which a client may create, update and delete. `serves_risks`
    is whether this process also answers searches for RiskAssessments.
    """
    resources: list[dict[str, Any]] = [
        {
            "type": resource_type,
            "interaction": [{"code": code} for code in ("create", "update", "delete")],
            "updateCreate": True,
            "conditionalDelete": "not-supported",
        }
        for resource_type in sorted(resource_types)
    ]
    if serves_risks:
        resources.append(
            {
                "type": "RiskAssessment",
                "interaction": [{"code": "search-type"}],
                "searchParam": [{"name": "patient", "type": "reference"}],
            }
        )
    rest = {
        "mode": "server",
        "documentation": "Takes R4 and R5, in JSON and XML, and answers in R4 JSON. Resources cannot be read back.",
        "resource": resources,
        "interaction": [{"code": "batch", "documentation": _BATCH_DOCUMENTATION}],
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
