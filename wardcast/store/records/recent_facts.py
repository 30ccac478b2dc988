"""Loads only the recent facts of a long stay, so that a question about a patient costs the same on any day of it.

Each block of resources is labelled with a digest of its set of variables, and with its latest effective time. So the
blocks of each set can be read back to a time of their own. A block with no label is always read. For a patient with few
blocks, it is quicker to read them all, as `patient_records` does.
"""

from collections.abc import Collection
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, bindparam, false, func, select, true, union_all

from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.layout import Layout
from wardcast.features.nodes.window_statistics import SMOOTHING_WINDOW
from wardcast.records.facts import EFFECTIVE, KNOWN, NO_FACTS, VARIABLE, FactTable, join_facts
from wardcast.records.identities import PatientAlias
from wardcast.records.times import ALWAYS, NEVER
from wardcast.store.records import aliases, patient_records
from wardcast.store.records.resource_blocks import list_variable_names, unpack_fact_array
from wardcast.store.sql.driver import PreparedStatement
from wardcast.store.tables import parcels

FEW_BLOCKS = 200

_block = parcels.c
_OF_PATIENT = (_block.model == bindparam("model_id"), _block.patient == bindparam("sent_id"))
_LABELLED = (*_OF_PATIENT, _block.noted == false())


def _prepare_newest_blocks() -> PreparedStatement:
    """Return a query for each set of variables with its newest block. It hops from set to set in the index."""

    def find_first_set(*conditions: ColumnElement[bool]) -> ColumnElement[int]:
        return select(func.min(_block.variables)).where(*_LABELLED, *conditions).scalar_subquery()

    sets = select(find_first_set().label("variables")).cte("sets", recursive=True)
    sets = sets.union_all(
        select(find_first_set(_block.variables > sets.c.variables)).where(sets.c.variables.is_not(None))
    )
    newest = select(_block.content).where(*_LABELLED, _block.variables == sets.c.variables).order_by(_block.time.desc())
    return PreparedStatement(
        select(sets.c.variables, newest.limit(1).scalar_subquery()).where(sets.c.variables.is_not(None))
    )


_SELECT_NEWEST = _prepare_newest_blocks()
_SELECT_IF_MANY = PreparedStatement(select(_block.id).where(*_OF_PATIENT).limit(1).offset(bindparam("few")))
_SELECT_SINCE = PreparedStatement(
    select(_block.id, _block.content).where(
        *_LABELLED, _block.variables == bindparam("variable_set"), _block.time >= bindparam("since")
    )
)
_SELECT_UNLABELLED = PreparedStatement(
    union_all(
        select(_block.id, _block.content).where(*_OF_PATIENT, _block.noted == true()),
        select(_block.id, _block.content).where(*_LABELLED, _block.variables.is_(None)),
    )
    .subquery()
    .select()
)


class RecentFacts(NamedTuple):
    """Enough facts, as `facts_to_array` gives them, for every slice that starts from `slices_from` on."""

    facts: Floats
    slices_from: int


def load_latest_facts(connection: Connection, model_id: int, layout: Layout, patient_id: str) -> FactTable:
    """Return some of a patient's direct facts, among which are all from each variable's latest moment."""
    sources = _open_if_many_blocks(connection, model_id, layout, patient_id)
    if not sources:
        return patient_records.load_direct_facts(connection, model_id, patient_id)
    latest_times = np.full(len(layout.variable_numbers), float(ALWAYS))
    for source in sources:
        np.maximum.at(latest_times, _number_variables(source.first_facts), source.first_facts[:, EFFECTIVE])
    return FactTable(_read_since(sources, latest_times), list(layout.variable_numbers))


def load_recent_facts(
    connection: Connection, model_id: int, layout: Layout, patient_id: str, slices_from: int, all_from: int = NEVER
) -> RecentFacts:
    """Return what the slices that start from one time on can read, and all the facts from another time on.

    Only measurements are left out, and by the same rule as in `FactWindow.trim`: a slice reads those within their
    variable's lookback, and those of its last two slices with a value.
    """
    sources = _open_if_many_blocks(connection, model_id, layout, patient_id) if all_from != ALWAYS else []
    if not sources:
        return RecentFacts(patient_records.load_fact_array(connection, model_id, layout, patient_id), ALWAYS)
    period = max((rule.period for rule in layout.series_rules.values()), default=0)  # that one summary covers
    cutoff = slices_from - layout.longest_lag
    needed_from = np.minimum(cutoff - layout.slice_lookbacks, all_from) - SMOOTHING_WINDOW - period
    needed_from = np.where(layout.is_measurement, needed_from.clip(ALWAYS), ALWAYS)
    recent = _read_since(sources, needed_from)

    whole_from = needed_from + layout.step + SMOOTHING_WINDOW + period  # a reading's slice is whole from here on
    is_enough = (needed_from == ALWAYS) | _spans_two_slices(layout, recent, whole_from, cutoff - period)
    of_sparse_variables = _read_since(sources, np.where(is_enough, NEVER, ALWAYS))
    direct_facts = join_facts(recent[is_enough[_number_variables(recent)]], of_sparse_variables)
    return RecentFacts(
        patient_records.add_derived_facts(connection, model_id, layout, patient_id, direct_facts), slices_from
    )


class _BlockSource:
    """The blocks under one of a patient's ids.

    Attributes:
        first_facts: Those of each set's newest block, and of the blocks with no label.

    """

    def __init__(
        self, connection: Connection, model_id: int, layout: Layout, sent_id: str, alias: PatientAlias
    ) -> None:
        self._connection = connection
        self._owner = {"model_id": model_id, "sent_id": sent_id}
        self._layout = layout
        self._alias = alias
        self._unlabelled = _SELECT_UNLABELLED.run(connection, **self._owner)
        newest_by_set = dict(_SELECT_NEWEST.run(connection, **self._owner))
        self._variables_by_set = {
            variable_set: [layout.variable_numbers[name] for name in list_variable_names(content)]
            for variable_set, content in newest_by_set.items()
        }
        self.first_facts = self._unpack([*newest_by_set.values(), *(content for _, content in self._unlabelled)])

    def read_since(self, times: Floats) -> Floats:
        """Return the facts that are effective from their variable's time on, in the order in which they were stored."""
        blocks = list(self._unlabelled)
        time_list = times.tolist()
        for variable_set, variables in self._variables_by_set.items():
            since = int(min((time_list[variable] for variable in variables), default=NEVER))
            if since != NEVER:
                blocks += _SELECT_SINCE.run(self._connection, **self._owner, variable_set=variable_set, since=since)
        facts = self._unpack([content for _, content in sorted(blocks, key=itemgetter(0))])
        return facts.compress(facts[:, EFFECTIVE] >= times[_number_variables(facts)], axis=0)

    def _unpack(self, contents: Collection[bytes]) -> Floats:
        return self._alias.filter_fact_array(unpack_fact_array(contents, self._layout.variable_numbers))


def _open_if_many_blocks(connection: Connection, model_id: int, layout: Layout, patient_id: str) -> list[_BlockSource]:
    """Return a source for each of a patient's ids, or none if each id has few blocks."""
    aliases_by_id = aliases.load_for_patients(connection, model_id, [patient_id])
    if not any(
        _SELECT_IF_MANY.run(connection, model_id=model_id, sent_id=sent_id, few=FEW_BLOCKS) for sent_id in aliases_by_id
    ):
        return []
    return [_BlockSource(connection, model_id, layout, sent_id, alias) for sent_id, alias in aliases_by_id.items()]


def _read_since(sources: Collection[_BlockSource], times: Floats) -> Floats:
    return np.concatenate([NO_FACTS, *(source.read_since(times) for source in sources)])


def _spans_two_slices(layout: Layout, facts: Floats, times_from: Floats, known_by: int) -> Mask:
    """Return whether each variable has readings a step apart, from its own time on, that were true and known by one."""
    is_counted = facts[:, EFFECTIVE] >= times_from[_number_variables(facts)]
    counted = facts.compress(is_counted & (np.maximum(facts[:, EFFECTIVE], facts[:, KNOWN]) <= known_by), axis=0)
    times = counted[:, EFFECTIVE].copy()
    earliest = np.full(len(times_from), np.inf)
    latest = -earliest
    np.minimum.at(earliest, _number_variables(counted), times)
    np.maximum.at(latest, _number_variables(counted), times)
    spans_two: Mask = latest - earliest >= layout.step
    return spans_two


def _number_variables(facts: Floats) -> Ints:
    return facts[:, VARIABLE].astype(np.int64)
