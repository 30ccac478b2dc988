"""Makes a copy of a fit that may leave its hospital, for `wardcast model share`.

A fitted folder is for its own site. It can tell whether a given patient was fitted on, and has the dates of the cohort,
small counts, and for some read-outs a row for each patient. The copy is built up from what is known to be safe, so
whatever a later release adds to a fit's origin stays behind too.

A *cell* is one entry of a node's table, and a *case* is one training example. `ledger` explains a fit's *start*.
"""

from calendar import monthrange
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.errors import WardcastError
from wardcast.model.learned_network import LearnedNetwork
from wardcast.model.pooling import NEGLIGIBLE_COUNT, DisclosureLimit, SiteContribution
from wardcast.predictors.base import Predictor
from wardcast.studies.sites.ledger import count_patients, describe_ledger, read_ledger, read_start
from wardcast.studies.validation.results import MIN_GROUP_PATIENTS
from wardcast.versions.fitted_folder import FittedModel, dump_parameters
from wardcast.versions.version import ModelVersion

DEFAULT_MIN_CELL = MIN_GROUP_PATIENTS


class Suppression(NamedTuple):
    """What was changed in one network's counts. The fields are keys of `wardcast model share --json`."""

    network: str
    cells: int  # that have counted any of the site's cases
    changed_cells: int  # the small ones, and those that took up the difference
    moved_share: float  # of the site's counts, the share that went to another cell or was dropped
    moved_onset_share: float  # the same of the counts of onsets, which are fewer and matter more


def share_fit(fitted: FittedModel, name: str, min_cell: int = DEFAULT_MIN_CELL) -> FittedModel:
    """Return a fit with nothing that rests on fewer than `min_cell` of its site's patients.

    Its origin lists a `Suppression` for each network, under `shared`. `name` is for messages.
    """
    ledger = read_ledger(fitted, name)
    start = read_start(fitted, name)
    aged_start = start.age()
    patient_count = count_patients(ledger - start.ledger)
    cases_per_patient = fitted.origin.get("cases_per_patient", 1.0)
    version, suppressions = _withhold(fitted.version, aged_start, name, patient_count, min_cell, cases_per_patient)

    if not start.is_public:
        priors = ModelVersion.from_priors(version.model)
        start_name = f"The fit that {name} started from"
        safe_start, _ = _withhold(start.version, priors, start_name, count_patients(start.ledger), min_cell)
        start = replace(start, version=safe_start, is_public=True)
        version = _move_to_start(version, aged_start, start.age())

    origin: dict[str, Any] = {
        "episodes": count_patients(ledger),
        "first": fitted.origin.get("first"),
        "evidence": describe_ledger(ledger),
        "shared": {"min_cell": min_cell, "suppressed": [suppression._asdict() for suppression in suppressions]},
    }
    if not start.ledger:
        return FittedModel(version, origin)
    start_parameters = dump_parameters(FittedModel(start.version))
    return FittedModel(version, origin | {"start": start.describe()}, start_parameters=start_parameters)


def without_identifiers(fitted: FittedModel) -> FittedModel:
    """Return a fit with the same parameters, but nothing by which to recognise one of its patients.

    That is the filter that knows who was fitted on, and the days on which the first and the last of them began, which
    widen to whole months.
    """
    origin = dict(fitted.origin)
    if "period" in origin:
        first_day, last_day = map(date.fromisoformat, origin["period"])
        _, month_length = monthrange(last_day.year, last_day.month)
        origin["period"] = [first_day.replace(day=1).isoformat(), last_day.replace(day=month_length).isoformat()]
    return replace(fitted, origin=origin, training_set_filter=b"")


def count_onsets(predictor: Predictor, start: Predictor) -> float:
    """Return about how many patients' onsets a predictor has learned since `start`."""
    gains = replace(predictor.total_counts, values=predictor.count_gains(start))
    return float(gains.by_state(predictor.interval.outcome_name)[1] / predictor.interval.slices_per_onset)


def _withhold(
    version: ModelVersion,
    start: ModelVersion,
    name: str,
    patient_count: int,
    min_cell: int,
    cases_per_patient: float = 1.0,
) -> tuple[ModelVersion, list[Suppression]]:
    """Return a version with each network withheld, and what that changed. `cases_per_patient` is a lower bound."""
    _require_enough_patients(version, start, name, patient_count, min_cell)
    networks = []
    suppressions = []
    for network_name, network in version.learned.items():
        network_start = start.learned[network_name]
        gains = network.count_gains(network_start)
        case_count = np.bincount(network.definition.structure.cell_nodes, gains).max()
        limit = DisclosureLimit(min_cell, max(cases_per_patient, case_count / max(patient_count, 1)))
        withheld = network.withhold(network_start, limit)
        networks.append(withheld)
        changes = withheld.count_gains(network_start) - gains
        is_onset = _find_onset_cells(network)
        suppressions.append(
            Suppression(
                network=network_name,
                cells=int((gains > 0).sum()),
                changed_cells=int((np.abs(changes) > NEGLIGIBLE_COUNT).sum()),
                moved_share=_measure_moved_share(gains, changes),
                moved_onset_share=_measure_moved_share(gains[is_onset], changes[is_onset]),
            )
        )
    return version.with_networks(networks), suppressions


def _find_onset_cells(network: LearnedNetwork[Any]) -> Mask:
    """Return whether each cell counts onsets. None does in a network that has no outcome."""
    structure = network.definition.structure
    is_onset = np.zeros(structure.size)
    for name, family in zip(structure.names, structure.families, strict=True):
        if isinstance(network, Predictor) and 0 in family:
            np.moveaxis(structure.table(is_onset, name), family.index(0), 0)[1] = 1
    return is_onset > 0


def _measure_moved_share(counts: Floats, changes: Floats) -> float:
    """Return the share of some counts that left their cells. With more digits, it would give a small cell away."""
    return round(float(np.abs(changes.clip(max=0)).sum() / max(counts.sum(), NEGLIGIBLE_COUNT)), 2)


def _require_enough_patients(
    version: ModelVersion, start: ModelVersion, name: str, patient_count: int, min_cell: int
) -> None:
    """Raise if so few patients, or so few with an outcome, were learned from that the whole fit describes them."""
    if min_cell == 1:
        return
    cure = "Wait for more patients or, if your rules on disclosure allow, lower --min-cell."
    if patient_count < min_cell:
        raise WardcastError(f"{name} has learned from fewer than {min_cell} patients that are on record. {cure}")
    for predictor, start_predictor in zip(version.predictors, start.predictors, strict=True):
        if 0 < count_onsets(predictor, start_predictor) < min_cell - NEGLIGIBLE_COUNT:
            raise WardcastError(
                f"{name} has learned {predictor.interval.name} from fewer than {min_cell} patients' onsets, so what it "
                f"has learned would describe those few. {cure}"
            )


def _move_to_start(version: ModelVersion, old_start: ModelVersion, new_start: ModelVersion) -> ModelVersion:
    """Return a version with what it had learned since one start, on top of another."""
    networks: list[LearnedNetwork[Any]] = []
    for name, network in version.learned.items():
        contributions = [
            SiteContribution(new_start.learned[name], network.from_priors(network.definition)),
            SiteContribution(network, old_start.learned[name]),
        ]
        networks.append(network.pool(network.definition, contributions))
    return version.with_networks(networks)
