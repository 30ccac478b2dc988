"""Patients' standing facts, under all their names."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.features.derivation.derived_facts import derive_facts
from wardcast.records.facts import Fact
from wardcast.records.resources import Resource
from wardcast.scoring.patient_banner import PatientBanner, build_patient_banner
from wardcast.spec.schema import ModelSpec
from wardcast.store.records import aliases, resources


class DerivedRecord(NamedTuple):
    facts: Sequence[Fact] = ()
    banner: PatientBanner = PatientBanner()


def load_direct_facts(connection: Connection, model: int, patient: str) -> list[Fact]:
    """Return the facts that resources give by themselves."""
    names = aliases.load_for_patients(connection, model, [patient])
    found = resources.stream_facts(connection, model, list(names))
    return [fact for name, facts in found for fact in names[name].filter_facts(facts)]


def load_derived_record(connection: Connection, model: int, spec: ModelSpec, patient: str) -> DerivedRecord:
    return load_derived_records(connection, model, spec, [patient])[patient]


def load_derived_records(
    connection: Connection, model: int, spec: ModelSpec, patients: Collection[str]
) -> dict[str, DerivedRecord]:
    """Return what follows from notes."""

    def find(keys: Collection[str]) -> list[Resource]:
        return [one.resource for one in resources.find(connection, model, keys).values()]

    names, own = aliases.load_for_patients(connection, model, patients), {one: list[Resource]() for one in patients}
    for *_, resource in resources.load_for_patients(connection, model, list(names), only_with_references=True):
        own[names[resource.patient or ""].patient].append(resource)
    replaced = {name for name, alias in names.items() if alias.replaced}
    return {
        one: DerivedRecord(derive_facts(spec, held, find), build_patient_banner(held, replaced, find))
        for one, held in own.items()
    }
