"""Patients' standing facts, under all their names."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.model.cards import Card, card_of
from wardcast.model.derivation import derived_facts
from wardcast.model.facts import Fact
from wardcast.model.resource import Resource
from wardcast.model.spec import ModelSpec
from wardcast.store import aliases, resources


class Noted(NamedTuple):
    facts: Sequence[Fact] = ()
    card: Card = Card()


def stated(connection: Connection, model: int, patient: str) -> list[Fact]:
    """Return the facts that resources give by themselves."""
    names = aliases.of_patients(connection, model, [patient])
    found = resources.facts_under(connection, model, list(names))
    return [fact for name, facts in found for fact in names[name].counted(facts)]


def noted(connection: Connection, model: int, spec: ModelSpec, patient: str) -> Noted:
    return noted_of_each(connection, model, spec, [patient])[patient]


def noted_of_each(connection: Connection, model: int, spec: ModelSpec, patients: Collection[str]) -> dict[str, Noted]:
    """Return what follows from notes."""

    def find(keys: Collection[str]) -> list[Resource]:
        return [one.resource for one in resources.find(connection, model, keys).values()]

    names, own = aliases.of_patients(connection, model, patients), {one: list[Resource]() for one in patients}
    for *_, resource in resources.under(connection, model, list(names), noted=True):
        own[names[resource.patient or ""].patient].append(resource)
    replaced = {name for name, alias in names.items() if alias.replaced}
    return {one: Noted(derived_facts(spec, held, find), card_of(held, replaced, find)) for one, held in own.items()}
