"""Puts a model card together from one consistent reading of a store, which may be in use meanwhile.

The card holds no patient's data, and no count from 1 to 10. A *lineage* is the models that have served under one name.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection

from wardcast.app.model_card.description import ModelDescription, describe_model, phrase_risk
from wardcast.app.model_card.statements import gather_statements
from wardcast.errors import WardcastError
from wardcast.monitoring.card.alert_burden import (
    RaisedAlertCounts,
    SimulatedAlerts,
    count_raised_alerts,
    suppress_small_burdens,
)
from wardcast.monitoring.card.history import (
    ModelChange,
    RevisionRun,
    list_changes,
    list_revision_runs,
    summarise_hold_reason,
)
from wardcast.monitoring.card.performance import MAX_ALERT_SLICES, HorizonPerformance, RecordedPerformance
from wardcast.records.horizons import format_horizon
from wardcast.records.times import ALWAYS, format_instant, wall_clock_time
from wardcast.store.alerting import budgets, rollouts
from wardcast.store.database import open_store
from wardcast.store.learning import holds, lessons
from wardcast.store.registry import decisions, models, versions
from wardcast.store.registry.models import CANDIDATE_SUFFIX, StoredModel
from wardcast.studies.fitting.fit_report import describe_fallbacks

_FINGERPRINT_LENGTH = 12


@dataclass(frozen=True)
class LineageEntry:
    """One of the models that have served under the name. Only the last has periods and subgroups."""

    fingerprint: str  # the start of it
    last_version: int
    risk_names: dict[str, str]  # such as "sepsis within 6 h", by "sepsis:6h"
    performance: list[HorizonPerformance]


@dataclass(frozen=True)
class AlertSummary:
    """The state and the burden of a model's alerts."""

    on: bool  # the model's own switch
    units: dict[str, bool]  # whether each unit that has a switch or a start of its own now gets alerts
    on_elsewhere: bool  # whether the other units do
    thresholds: dict[str, float | None]  # those in force, by outcome
    counts: RaisedAlertCounts
    simulated: list[SimulatedAlerts]


@dataclass(frozen=True)
class ModelCard:
    """The whole card. Its fields are the keys of the JSON. A text that nobody has stated is empty."""

    model: str
    title: str
    written: str
    owner: str  # who answers for the model at this hospital
    owner_contact: str
    version: int
    version_stored: str  # in real time
    frozen_version: int
    clock: str | None  # how far its events have reached; None before the first
    warnings: list[str]  # of its present state
    statements: dict[str, str | list[str]]  # by the keys of a model file's `card`
    description: ModelDescription
    lineage: list[LineageEntry]  # oldest first
    performance_notes: list[str]
    alerts: AlertSummary
    changes: list[ModelChange]
    revisions: list[RevisionRun]


def build_model_card(
    location: str, model_name: str | None, *, owner: str = "", contact: str = "", statements: Path | None = None
) -> ModelCard:
    """Return the card of a store's model. `statements` is a YAML file with the keys of a model file's `card`."""
    if model_name and model_name.endswith(CANDIDATE_SUFFIX):
        raise WardcastError(f"A card is for the model in service. Leave out {CANDIDATE_SUFFIX}.")
    with open_store(location) as store, store.read() as connection:
        if not models.list_names(connection):
            raise WardcastError("The store holds no model yet. Serve or replay one into it first.")
        stored = models.load_by_name(connection, model_name)
        lineage_ids = models.load_lineage(connection, stored.model.name)
        card = _read_card_without_figures(connection, stored, lineage_ids, statements)
        tallies = [
            RecordedPerformance(connection, models.load(connection, model_id), in_detail=model_id == stored.id)
            for model_id in lineage_ids
        ]

    # The figures take seconds to work out, which PostgreSQL does not allow an idle transaction.
    warnings = card.warnings
    if any(tally.has_simulated_patients for tally in tallies):
        warnings = ["The store holds simulated patients, so its figures say nothing of real ones.", *warnings]
    notes = card.performance_notes
    if not tallies[-1].has_all_alert_slices:
        notes = [*notes, f"Alerts are simulated on the latest {MAX_ALERT_SLICES:,} time steps of patients."]
    return replace(
        card,
        owner=owner,
        owner_contact=contact,
        warnings=warnings,
        performance_notes=notes,
        lineage=[
            replace(entry, performance=tally.summarise()) for entry, tally in zip(card.lineage, tallies, strict=True)
        ],
        alerts=replace(card.alerts, simulated=list(map(suppress_small_burdens, tallies[-1].report_alerts()))),
    )


def _read_card_without_figures(
    connection: Connection, stored: StoredModel, lineage_ids: list[int], statements: Path | None
) -> ModelCard:
    name = stored.model.name
    progress = models.load_progress(connection, stored.id)
    coverage = rollouts.load_coverage(connection, stored)
    return ModelCard(
        model=name,
        title=stored.model.spec.title,
        written=format_instant(wall_clock_time()),
        owner="",
        owner_contact="",
        version=progress.version,
        version_stored=format_instant(versions.load_stamp(connection, stored.id).created),
        frozen_version=progress.baseline_version,
        clock=None if progress.clock == ALWAYS else format_instant(progress.clock),
        warnings=_list_warnings(connection, stored),
        statements=gather_statements(stored, statements).model_dump(),
        description=describe_model(stored),
        lineage=[_read_lineage_entry(connection, model_id) for model_id in lineage_ids],
        performance_notes=_list_performance_notes(connection, stored),
        alerts=AlertSummary(
            on=progress.alerting,
            units={unit: coverage.is_on(unit, progress.clock) for unit in coverage.named_units},
            on_elsewhere=coverage.is_enabled and coverage.switches.elsewhere,
            thresholds=budgets.load_effective_thresholds(connection, stored),
            counts=count_raised_alerts(connection, name),
            simulated=[],
        ),
        changes=list_changes(connection, name, lineage_ids),
        revisions=list_revision_runs(connection, lineage_ids),
    )


def _read_lineage_entry(connection: Connection, model_id: int) -> LineageEntry:
    model = models.load(connection, model_id).model
    return LineageEntry(
        fingerprint=model.fingerprint[:_FINGERPRINT_LENGTH],
        last_version=models.load_progress(connection, model_id).version,
        risk_names={
            f"{outcome}:{format_horizon(horizon)}": phrase_risk(model.spec, outcome, horizon)
            for outcome, horizon in model.horizons
        },
        performance=[],
    )


def _list_warnings(connection: Connection, stored: StoredModel) -> list[str]:
    """Return a sentence for each thing about the model that now waits for a person."""
    progress = models.load_progress(connection, stored.id)
    warnings = [
        f"Nothing has been learned of {hold.outcome} since {format_instant(hold.raised_at)}, and its latest labels "
        f"are in doubt, as are the figures that rest on them. {summarise_hold_reason(hold.reason)}"
        for hold in holds.list_active(connection, stored.id)
    ]
    warnings += describe_fallbacks(versions.load(connection, stored.id, stored.model))
    warnings += _warn_of_shared_period(connection, stored)
    if decisions.list_open_alarms(connection, stored.id):
        warnings.append("A drift alarm is open: recent risks have not matched the outcomes.")
    if progress.outage_summary:
        warnings.append(progress.outage_summary)
    if progress.paused:
        warnings.append("Learning is paused.")
    if models.find_candidate_id(connection, stored.model.name) is not None:
        warnings.append("A changed model runs beside this one as a candidate. This card does not describe it.")
    return warnings


def _warn_of_shared_period(connection: Connection, stored: StoredModel) -> list[str]:
    """Return a sentence if the risks that are judged go back into the days of the model's fit, as a back-fill's may."""
    first_served = lessons.find_first_served_time(connection, stored.id)
    if first_served is None or "period" not in stored.origin:
        return []
    first_day, last_day = stored.origin["period"]
    clock = models.load_progress(connection, stored.id).clock
    if format_instant(first_served)[:10] > last_day or format_instant(clock)[:10] < first_day:
        return []
    return [
        f"The risks that are judged go back into the time of the model's fit, which ends in {last_day[:7]}. If it was "
        "fitted on these patients, it knew their outcomes: the overall figures are too good, and only later ones count."
    ]


def _list_performance_notes(connection: Connection, stored: StoredModel) -> list[str]:
    """Return what a reader must know of this store, to read its figures."""
    progress = models.load_progress(connection, stored.id)
    notes = []
    if progress.kept_from != ALWAYS:
        notes.append(f"Retention has deleted the episodes that ended before {format_instant(progress.kept_from)}.")
    if stored.labels.changes:
        notes.append("The source of labels has changed. Earlier risks are judged by the present one.")
    if rollouts.load_coverage(connection, stored, progress.alerting).is_on_anywhere(progress.clock):
        notes.append("Alerts are on. One that leads to prevention makes the risk that raised it look too high.")
    if not stored.model.spec.monitoring.subgroups:
        notes.append("The model file names no subgroups. Add them under monitoring.subgroups.")
    return notes
