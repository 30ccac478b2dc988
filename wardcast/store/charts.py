"""A patient's standing facts, under all their names."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.model.cards import Card, card_of
from wardcast.model.derivation import derived_facts
from wardcast.model.facts import Fact
from wardcast.model.resource import Resource
from wardcast.model.spec import ModelSpec
from wardcast.store import aliases, resources


def stated(connection: Connection, model: int, patient: str) -> list[Fact]:
    """Return the facts that resources give by themselves."""
    names = aliases.of_patient(connection, model, patient).items()
    return [fact for name, alias in names for fact in alias.counted(resources.facts_under(connection, model, name))]


class Noted(NamedTuple):
    facts: Sequence[Fact] = ()
    card: Card = Card()


def noted(connection: Connection, model: int, spec: ModelSpec, patient: str) -> Noted:
    """Return what follows from notes."""

    def find(keys: Collection[str]) -> list[Resource]:
        return [one for _, one in resources.find(connection, model, keys).values()]

    names = aliases.of_patient(connection, model, patient)
    own = resources.noted_under(connection, model, list(names))
    replaced = [name for name, alias in names.items() if alias.replaced]
    return Noted(derived_facts(spec, own, find), card_of(own, replaced, find))
