"""The routes that describe a model: what it reads, its networks, and its versions."""

from typing import Annotated, Any

from litestar import Router, get
from litestar.params import QueryParameter

from wardcast.bayes.graphs.algorithms import assign_layers
from wardcast.model.definitions import NetworkDefinition, OutcomeInterval
from wardcast.records.times import format_duration, format_instant
from wardcast.service.auth.callers import VIEWER_SCOPES, AccessScope, require_any_scope
from wardcast.service.web.app_factory import AnyRequest
from wardcast.serving.access.patient_access import PatientAccess
from wardcast.store.alerting import budgets
from wardcast.store.registry import models, versions
from wardcast.versions.description import diff_versions
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

VersionNumberParameter = Annotated[int, QueryParameter(ge=0, lt=2**31)]


def _outline(model: Model) -> dict[str, Any]:
    spec = model.spec
    read = {name for node in spec.nodes.values() for name in node.variables}
    return {
        "name": spec.name,
        "title": spec.title,
        "step": format_duration(model.layout.step),
        "horizons": [{"outcome": name, "horizon": format_duration(length)} for name, length in model.horizons],
        "survival": [
            interval.outcome_name for interval in model.intervals if spec.step and interval.traits.repeats_one_step
        ],
        "hidden": list(spec.hidden),
        "variables": {
            name: {
                "unit": own.unit,
                "choices": ["no", "yes"] if own.is_occurrence else list(own.categories),
                "treatment": own.treatment,
            }
            for name, own in spec.variables.items()
            if name in read and (own.resource == "Observation" or own.is_occurrence)
        },
    }


def _network(version: ModelVersion, part: NetworkDefinition) -> dict[str, Any]:
    """Describe a network for the explorer, which starts from each node's commonest state if all need one."""
    names, start = part.structure.names, {}
    weighted = isinstance(part, OutcomeInterval) and not part.traits.infers_unknown_inputs
    if weighted:
        # Not `query`, whose first call after an install would keep the page waiting for seconds.
        [shares] = version.learned[part.name].posterior.run(range(len(names)), part.structure.encode([{}])).marginals
        found = part.structure.name_state_values(shares, list(range(1, len(names))))
        start = {name: max(own, key=own.__getitem__) for name, own in found.items()}
    return {
        "name": part.name,
        "outcome": names[0] if isinstance(part, OutcomeInterval) else None,
        "between": list(map(format_duration, (part.after, part.until))) if isinstance(part, OutcomeInterval) else None,
        "weighted": weighted,
        "start": start,
        "layers": [[names[node] for node in row] for row in assign_layers(part.graph)],
        "nodes": {
            node.name: {"states": node.states, "parents": part.graph.nodes[i].parents}
            for i, node in enumerate(part.structure.nodes)
        },
    }


def create_model_router(boards: PatientAccess) -> Router:
    @get(
        "/model",
        opt=require_any_scope(*VIEWER_SCOPES),
        sync_to_thread=True,
        summary="What the model reads and predicts, and whether its alerts are on",
    )
    def outline(request: AnyRequest) -> dict[str, Any]:
        stored = (board := boards.service_for_request(request)).stored_model
        with board.store.read() as connection:
            reached, thresholds = (
                models.load_progress(connection, stored.id),
                budgets.load_effective_thresholds(connection, stored),
            )
        rules = {name: own.alert for name, own in stored.model.spec.outcomes.items() if own.alert}
        alerts = [
            {
                "outcome": name,
                "horizon": format_duration(stored.model.horizons[stored.model.alert_column(name)][1]),
                "threshold": thresholds[name],
                "budget": rule.budget,
            }
            for name, rule in rules.items()
        ]
        return _outline(stored.model) | {"version": reached.version, "alerting": reached.alerting, "alerts": alerts}

    @get("/model/networks", sync_to_thread=True, summary="The newest version's nodes, states and arcs")
    def networks(request: AnyRequest) -> list[dict[str, Any]]:
        with (board := boards.service_for_request(request)).store.read() as connection:
            newest = versions.load_stamp(connection, board.stored_model.id)
        version = board.load_version(newest)
        return [_network(version, part) for part in version.model.networks]

    @get("/model/versions", sync_to_thread=True, summary="The versions, newest first")
    def listing(request: AnyRequest) -> list[dict[str, Any]]:
        with (board := boards.service_for_request(request)).store.read() as connection:
            entries = versions.list_summaries(connection, board.stored_model.id)
        return [
            {
                "version": one.number,
                "time": one.time and format_instant(one.time),
                "line": one.line,
                "lessons": one.lessons,
            }
            for one in reversed(entries)
        ]

    @get("/model/diff", sync_to_thread=True, summary="The arcs and tables that differ between two versions")
    def diff(request: AnyRequest, before: VersionNumberParameter, after: VersionNumberParameter) -> dict[str, Any]:
        stored = (board := boards.service_for_request(request)).stored_model
        with board.store.read() as connection:
            return diff_versions(*(versions.load(connection, stored.id, stored.model, own) for own in (before, after)))

    handlers = [outline, networks, listing, diff]
    return Router(
        "/", route_handlers=handlers, opt=require_any_scope(AccessScope.READ, AccessScope.ADMIN), tags=["Model"]
    )
