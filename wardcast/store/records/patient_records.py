"""Loads a patient's current facts, from the resources under all their ids.

A *fact* is one timed value for a patient. *Direct* facts are those that a resource gives by itself, such as a lab
result. *Derived* facts need several resources, such as a stay that is pieced together from ADT messages. They are not
stored, but worked out from *deferred references*: the parts of a resource that mean something only together with
others. The *banner* says who and where the patient is, for display.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.arrays import Floats
from wardcast.features.derivation.derived_facts import derive_facts
from wardcast.features.layout import Layout
from wardcast.records.deferred_references import QuotedFact
from wardcast.records.facts import NO_FACTS, Fact, FactTable, join_facts, pack_facts
from wardcast.records.resources import Resource
from wardcast.scoring.patient_banner import PatientBanner, build_patient_banner
from wardcast.spec.schema import ModelSpec
from wardcast.store.records import aliases, resources
from wardcast.store.records.resource_blocks import unpack_fact_array


class DerivedRecord(NamedTuple):
    """What follows from a patient's deferred references: more facts, and who and where they are."""

    facts: Sequence[Fact] = ()
    banner: PatientBanner = PatientBanner()


def load_direct_facts(connection: Connection, model_id: int, patient_id: str) -> FactTable:
    """Return the facts that a patient's resources give by themselves."""
    variable_numbers = defaultdict[str, int](count().__next__)  # numbers each name as it is met
    rows = _load_direct_rows(connection, model_id, variable_numbers, [patient_id])[patient_id]
    return FactTable(rows, list(variable_numbers))


def load_direct_fact_arrays(
    connection: Connection, model_id: int, layout: Layout, patient_ids: Collection[str]
) -> dict[str, Floats]:
    """Return each patient's direct facts as an array of shape (facts, 4), in the layout's variable numbers."""
    return _load_direct_rows(connection, model_id, layout.variable_numbers, patient_ids)


def load_fact_array(connection: Connection, model_id: int, layout: Layout, patient_id: str) -> Floats:
    """Return a patient's direct and derived facts, as `facts_to_array` gives them."""
    direct_facts = load_direct_fact_arrays(connection, model_id, layout, [patient_id])[patient_id]
    return add_derived_facts(connection, model_id, layout, patient_id, direct_facts)


def add_derived_facts(
    connection: Connection, model_id: int, layout: Layout, patient_id: str, direct_facts: Floats
) -> Floats:
    """Return some of a patient's direct facts and all their derived ones, as `facts_to_array` gives them."""
    derived = load_derived_record(connection, model_id, layout.spec, patient_id)
    facts = join_facts(direct_facts, pack_facts(derived.facts, layout.variable_numbers))
    return layout.reading_summariser.summarise(facts)


def _load_direct_rows(
    connection: Connection, model_id: int, variable_numbers: Mapping[str, int], patient_ids: Collection[str]
) -> dict[str, Floats]:
    aliases_by_id = aliases.load_for_patients(connection, model_id, patient_ids)
    facts_by_patient = dict.fromkeys(patient_ids, NO_FACTS)
    for sent_id, contents in resources.load_blocks(connection, model_id, aliases_by_id).items():
        alias = aliases_by_id[sent_id]
        facts = alias.filter_fact_array(unpack_fact_array(contents, variable_numbers))
        facts_by_patient[alias.patient] = join_facts(facts_by_patient[alias.patient], facts)
    return facts_by_patient


def load_quotes(connection: Connection, model_id: int, patient_id: str) -> list[QuotedFact]:
    """Return the sentences of a patient's reports from which their current facts were read."""
    sent_ids = list(aliases.load_for_patients(connection, model_id, [patient_id]))
    reports = resources.load_for_patients(connection, model_id, sent_ids, only_with_references=True)
    return [quote for stored in reports for quote in stored.resource.quotes]


def load_derived_record(connection: Connection, model_id: int, spec: ModelSpec, patient_id: str) -> DerivedRecord:
    """Return one patient's derived facts and banner."""
    return load_derived_records(connection, model_id, spec, [patient_id])[patient_id]


def load_derived_records(
    connection: Connection, model_id: int, spec: ModelSpec, patient_ids: Collection[str]
) -> dict[str, DerivedRecord]:
    """Return each patient's derived facts and banner."""
    looked_up: dict[str, Resource | None] = {}  # many patients refer to the same Locations and Medications

    def find_resources(keys: Collection[str]) -> list[Resource]:
        new_keys = set(keys).difference(looked_up)
        looked_up.update(dict.fromkeys(new_keys))
        looked_up.update(
            {key: stored.resource for key, stored in resources.find(connection, model_id, new_keys).items()}
        )
        return [resource for key in dict.fromkeys(keys) if (resource := looked_up[key])]

    aliases_by_id = aliases.load_for_patients(connection, model_id, patient_ids)
    resources_by_patient = {patient_id: list[Resource]() for patient_id in patient_ids}
    for stored in resources.load_for_patients(connection, model_id, list(aliases_by_id), only_with_references=True):
        main_id = aliases_by_id[stored.resource.patient or ""].patient
        resources_by_patient[main_id].append(stored.resource)

    replaced_ids = {sent_id for sent_id, alias in aliases_by_id.items() if alias.replaced}
    return {
        patient_id: DerivedRecord(
            derive_facts(spec, patient_resources, find_resources),
            build_patient_banner(patient_resources, replaced_ids, find_resources),
        )
        for patient_id, patient_resources in resources_by_patient.items()
    }
