"""Turns a spool's current resources into each patient's facts, with all merges and amendments applied.

A patient may go by several ids, of which one is the *main id*. A patient's *rank* is the place of that id among all the
main ids, in alphabetical order. A *plain* resource is one that a row of a `ResourceBatch` holds whole.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.features.derivation.derived_facts import ResourceLookup, derive_facts
from wardcast.records.amendments import Amendments
from wardcast.records.facts import Fact, FactTable, unpack_fact_records
from wardcast.records.identities import PatientAlias, resolve_aliases
from wardcast.records.resource_batch import ResourceBatch, ResourceRows
from wardcast.records.resources import Resource
from wardcast.spec.schema import ModelSpec

NO_RANK = -1
"""The rank of a resource that has no patient."""


class SpooledPatient(NamedTuple):
    """All that is current of one patient, under their main id."""

    patient_id: str
    resources: Sequence[Resource]  # the plain ones may be left out, since they hold nothing but a stated fact
    stated_facts: FactTable
    find_definitions: ResourceLookup  # fetches Locations and Medications

    def derive_facts(self, spec: ModelSpec) -> FactTable:
        """Return the stated facts, and those that follow from several resources together."""
        has_references = any(resource.deferred for resource in self.resources)
        derived = derive_facts(spec, self.resources, self.find_definitions) if has_references else []
        if not derived:
            return self.stated_facts
        names = list(self.stated_facts.variable_names)
        return FactTable(np.concatenate([self.stated_facts.rows, _tabulate(derived, names)]), names)


class PatientAssembler:
    """Gathers the resources of one spool by patient."""

    def __init__(self, patient_ids: Sequence[str], shared: Sequence[Resource]) -> None:
        """`patient_ids` are those that the rows point into. `shared` are the current links and definitions."""
        self._aliases = resolve_aliases(link for resource in shared for link in resource.links)
        self._amendments = Amendments(shared, self._find_main_id)
        self._definitions = {resource.key: resource for resource in shared if not resource.patient}
        self._survivors = {alias.patient for alias in self._aliases.values() if alias.replaced}
        main_id_of_each = list(map(self._find_main_id, patient_ids))
        self._main_ids = sorted(set(main_id_of_each))
        rank_by_id = {main_id: rank for rank, main_id in enumerate(self._main_ids)}
        # The last place is for `NO_PATIENT`, which is -1.
        self._ranks = np.array([*map(rank_by_id.__getitem__, main_id_of_each), NO_RANK])

    @property
    def patient_count(self) -> int:
        """How many ranks there are."""
        return len(self._main_ids)

    def rank_patients(self, rows: ResourceRows) -> Ints:
        """Return the rank of each row's patient."""
        ranks: Ints = self._ranks[rows["patient"]]
        return ranks

    def assemble(self, batches: Iterable[ResourceBatch]) -> Iterator[SpooledPatient]:
        """Yield the patients in some batches, which are sorted by rank and hold each patient whole.

        Those who may gain or lose a visit are held back, and come last.
        """
        held_back = []
        for batch in batches:
            for patient, span in self._split(batch):
                patient_id = patient.patient_id
                if len(self._amendments.related_patients(patient_id)) > 1:
                    held_back.append((patient_id, batch[span].to_resources()))
                elif self._amendments.names_patient(patient_id) or patient_id in self._survivors:
                    yield from self._amend([(patient_id, batch[span].to_resources())])
                else:
                    yield patient
        yield from self._amend(held_back)

    def _split(self, batch: ResourceBatch) -> Iterator[tuple[SpooledPatient, slice]]:
        """Yield each patient in a batch as they were sent, with the span of their rows."""
        ranks = self.rank_patients(batch.rows)
        starts = np.flatnonzero(np.diff(ranks, prepend=NO_RANK))
        row_bounds = np.append(starts, len(batch))
        facts, facts_before_row = _tabulate_batch(batch)
        spans = zip(
            ranks[starts].tolist(),
            _to_slices(row_bounds),
            _to_slices(facts_before_row[row_bounds]),
            _to_slices(batch.other_positions.searchsorted(row_bounds)),
            strict=True,
        )
        for rank, rows, fact_rows, others in spans:
            patient_facts = FactTable(facts.rows[fact_rows], facts.variable_names)
            patient = SpooledPatient(self._main_ids[rank], batch.others[others], patient_facts, self._find_definitions)
            yield patient, rows

    def _amend(self, as_sent: Iterable[tuple[str, list[Resource]]]) -> Iterator[SpooledPatient]:
        """Yield some patients once their amendments are applied, and the facts that a merge overrules are dropped."""
        for patient_id, resources in self._amendments.apply_by_patient(as_sent):
            main_alias = PatientAlias(patient_id)
            facts: list[Fact] = []
            for resource in resources:
                facts += self._aliases.get(resource.patient or "", main_alias).filter_facts(resource.facts)
            names: list[str] = []
            yield SpooledPatient(
                patient_id, resources, FactTable(_tabulate(facts, names), names), self._find_definitions
            )

    def _find_main_id(self, patient_id: str) -> str:
        alias = self._aliases.get(patient_id)
        return alias.patient if alias else patient_id

    def _find_definitions(self, keys: Iterable[str]) -> Iterable[Resource]:
        return filter(None, map(self._definitions.get, keys))


def _to_slices(bounds: Ints) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(bounds.tolist())]


def _tabulate_batch(batch: ResourceBatch) -> tuple[FactTable, Ints]:
    """Return all the facts of a batch in order, and how many come before each of its rows and before its end."""
    rows = batch.rows
    fact_counts = np.ones(len(rows), np.int64)
    fact_counts[batch.other_positions] = [len(resource.facts) for resource in batch.others]
    facts = unpack_fact_records(rows, rows["variable"]).repeat(fact_counts, axis=0)
    names = list(batch.variable_names)
    other_facts = [fact for resource in batch.others for fact in resource.facts]
    facts[~batch.is_plain.repeat(fact_counts)] = _tabulate(other_facts, names)
    return FactTable(facts, names), np.append(0, fact_counts.cumsum())


def _tabulate(facts: Sequence[Fact], names: list[str]) -> Floats:
    """Return facts as an array of shape (facts, 4) that points into `names`, and add to those any that they lack."""
    numbers = {name: number for number, name in enumerate(names)}
    rows = [(numbers.setdefault(fact.variable, len(numbers)), fact.value, fact.effective, fact.known) for fact in facts]
    names[:] = numbers
    return np.array(rows, np.float64).reshape(-1, 4)
