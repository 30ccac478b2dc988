"""Decides from a cohort what a draft makes of empty cells, which inputs it requires, and which subgroups it watches.

An *input* is a column that has become a node of the model: one feature, with its values binned at *cuts* into *states*.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.features.discretisation import name_states
from wardcast.ingest.tables.sheets.discretisation import looks_like_a_count
from wardcast.ingest.tables.sheets.draft_cohort import DraftCohort
from wardcast.spec.writing import to_valid_name

AGE_NODE = "age"

_SEX_NAME = re.compile(r"sex|gender|male|female")
_GROUP_NAME = re.compile(r"hospital|cent(re|er)|(care_?)?unit|ward|icu_?type")
_AGE_NAME = re.compile(r"age(_at_.*|_y(ea)?rs)?")

_FEWEST_ON_EACH_SIDE = 10
"""Nothing is concluded from a column's empty cells unless so many are empty, and so many filled."""
_CHI_SQUARED_AT_ONE_PERCENT = 6.63
_GIVEAWAY_SHARE = 0.98
_GIVEAWAY_CHANCE = 1e-6

_MEASUREMENTS_PER_REQUIREMENT = 5
_MAX_REQUIREMENTS = 5
_FEWEST_ALTERNATIVES = 3
_USUAL_SHARE = 0.7
_MAX_REFUSED_SHARE = 0.005
"""All the requirements together may refuse this share of the table's patients, beside any with no measurement."""

_FEWEST_IN_SUBGROUP = 100
_FEWEST_OUTCOMES_IN_SUBGROUP = 10
_MAX_SUBGROUP_SHARE = 0.95
_MAX_SUBGROUPS = 12


@dataclass(frozen=True, eq=False)
class DraftInput:
    """One input of a draft.

    Attributes:
        node: The name of its node. But for the age, that is also its variable's.
        heading: Its column's.
        values: For each patient of the cohort, a number, the index of a category, or NaN.
        categories: Each category's name, with the cells that mean it. It is empty for a number.
        cuts: A number's cuts.
        fine_cuts: More of them, for a read-out that can use more.
        is_treatment: Whether a what-if question may set it.

    """

    node: str
    heading: str
    values: Floats
    categories: Mapping[str, Sequence[str]]
    cuts: list[float]
    fine_cuts: list[float]
    is_treatment: bool = False

    @cached_property
    def is_filled(self) -> Mask:
        """Whether each patient has a value."""
        return ~np.isnan(self.values)

    @property
    def shows_measuring(self) -> bool:
        """Whether a value means that something was measured. A sex or a ward does not, nor a count that may be 0."""
        is_demographic = any(name.fullmatch(self.node) for name in (_AGE_NAME, _SEX_NAME, _GROUP_NAME))
        is_count_of_results = looks_like_a_count(self.heading) and (self.values == 0).any()
        return not (is_demographic or is_count_of_results)


class Missingness(Enum):
    """What it says of the outcome that a column's cell is empty."""

    NOTHING = auto()
    EVIDENCE = auto()  # as with a test that is ordered only for the sicker
    FILLED_AFTER_OUTCOME = auto()  # as with a cause of death
    EMPTY_AFTER_OUTCOME = auto()  # as with a weight at discharge


def judge_missingness(cohort: DraftCohort, is_filled: Mask) -> Missingness:
    """Return what a column's empty cells say of the outcome."""
    if min(is_filled.sum(), (~is_filled).sum()) < _FEWEST_ON_EACH_SIDE:
        return Missingness.NOTHING
    if _gives_outcome_away(cohort, is_filled):
        return Missingness.FILLED_AFTER_OUTCOME
    if _gives_outcome_away(cohort, ~is_filled):
        return Missingness.EMPTY_AFTER_OUTCOME
    is_evidence = cohort.measure_association(is_filled.astype(np.int64)) > _CHI_SQUARED_AT_ONE_PERCENT
    return Missingness.EVIDENCE if is_evidence else Missingness.NOTHING


def _gives_outcome_away(cohort: DraftCohort, is_member: Mask) -> bool:
    """Return whether all but a very few of some patients had the outcome, which chance cannot explain."""
    from_members = cohort.has_outcome[is_member]
    others_rate = cohort.has_outcome[~is_member].mean()
    chance = cohort.has_outcome.mean() ** from_members.sum()
    return bool(from_members.mean() >= _GIVEAWAY_SHARE and others_rate < 0.5 and chance < _GIVEAWAY_CHANCE)


def choose_requirements(cohort: DraftCohort, measurements: Sequence[DraftInput]) -> list[list[str]]:
    """Return groups of measurements, of each of which a risk needs one. No measurement is in two groups.

    A wider table gets more groups. Each starts with the usual measurements that say most of the outcome, and gains
    others until it refuses hardly any patient of the cohort.
    """
    remaining = _rank_distinct_measurements(cohort, measurements)
    group_count = min(max(len(remaining) // _MEASUREMENTS_PER_REQUIREMENT, 1), _MAX_REQUIREMENTS)
    has_any = np.any([measurement.is_filled for measurement in remaining], axis=0)
    fewest_accepted = has_any.sum() - _MAX_REFUSED_SHARE * len(has_any)
    is_accepted = has_any
    groups: list[list[str]] = []
    while len(groups) < group_count and len(remaining) >= (_FEWEST_ALTERNATIVES if groups else 1):
        group = remaining[:_FEWEST_ALTERNATIVES]
        remaining = remaining[_FEWEST_ALTERNATIVES:]
        passes = is_accepted & np.any([measurement.is_filled for measurement in group], axis=0)
        while passes.sum() < fewest_accepted:
            gains = [np.count_nonzero(measurement.is_filled & is_accepted & ~passes) for measurement in remaining]
            if not any(gains):
                return groups  # the first group always gets there, so there is one
            group.append(remaining.pop(int(np.argmax(gains))))
            passes |= is_accepted & group[-1].is_filled
        groups.append([measurement.node for measurement in group])
        is_accepted = passes
    return groups


def _rank_distinct_measurements(cohort: DraftCohort, measurements: Sequence[DraftInput]) -> list[DraftInput]:
    """Return the measurements that show different things to have been measured, the usual ones first.

    Next, those come first that say most of the outcome. Columns that are empty for just the same patients, such as a
    test's first and last result, count as one.
    """

    def rank(measurement: DraftInput) -> tuple[bool, float]:
        states = np.searchsorted(measurement.cuts, measurement.values) if measurement.cuts else measurement.values
        groups = np.where(measurement.is_filled, states + 1, 0).astype(np.int64)
        is_usual = measurement.is_filled.sum() >= _USUAL_SHARE * len(groups)
        return bool(is_usual), cohort.measure_association(groups) - len(np.unique(groups))

    ranked: dict[bytes | str, DraftInput] = {}
    for measurement in sorted(measurements, key=rank, reverse=True):
        identity = measurement.node if measurement.is_filled.all() else measurement.is_filled.tobytes()
        ranked.setdefault(identity, measurement)
    return list(ranked.values())


def choose_subgroups(
    cohort: DraftCohort, inputs: Sequence[DraftInput], cuts_by_node: Mapping[str, Sequence[float]]
) -> dict[str, dict[str, Any]]:
    """Return the section `monitoring.subgroups`: the sexes, bands of age, and large enough hospitals or units."""
    sexes = [entry for entry in inputs if entry.categories and _SEX_NAME.fullmatch(entry.node)]
    ages = [entry for entry in inputs if entry.cuts and _AGE_NAME.fullmatch(entry.node)]
    others = [entry for entry in inputs if entry.categories and _GROUP_NAME.fullmatch(entry.node)]
    subgroups: dict[str, dict[str, Any]] = {}
    for entry in (*sexes, *ages[:1], *others):
        parts = _list_age_bands(entry, cuts_by_node[entry.node]) if entry.cuts else _list_categories(entry)
        for label, states, is_member in parts:
            is_large_enough = _FEWEST_IN_SUBGROUP <= is_member.sum() <= _MAX_SUBGROUP_SHARE * len(is_member)
            has_outcomes_enough = cohort.has_outcome[is_member].sum() >= _FEWEST_OUTCOMES_IN_SUBGROUP
            if is_large_enough and has_outcomes_enough and len(subgroups) < _MAX_SUBGROUPS:
                name = to_valid_name(f"{entry.node}_{label}".casefold())
                subgroups.setdefault(name, {"node": entry.node, "states": states})
    return subgroups


def _list_categories(entry: DraftInput) -> Iterator[tuple[str, list[str], Mask]]:
    """Yield each category as the table spells it, its one state, and who is in it."""
    for index, (category, spellings) in enumerate(entry.categories.items()):
        yield spellings[0], [category], entry.values == index


def _list_age_bands(age: DraftInput, cuts: Sequence[float]) -> Iterator[tuple[str, list[str], Mask]]:
    """Yield the label, the states and the members of up to three bands, which part at the cuts nearest the tertiles."""
    if not age.is_filled.any():
        return
    tertiles = np.nanquantile(age.values, [1 / 3, 2 / 3])
    inner_edges = sorted({min(cuts, key=lambda cut: abs(cut - tertile)) for tertile in tertiles})
    for low, high in pairwise([-np.inf, *inner_edges, np.inf]):
        states = [state for state, top in zip(name_states(cuts), [*cuts, np.inf], strict=True) if low < top <= high]
        yield _label_band(low, high), states, (age.values > low) & (age.values <= high)


def _label_band(low: float, high: float) -> str:
    if np.isinf(low):
        return f"up_to_{high:g}"
    return f"over_{low:g}" if np.isinf(high) else f"{low:g}_to_{high:g}"
