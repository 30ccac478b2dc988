"""A patient's standing facts, under all their names."""

from sqlalchemy import Connection

from wardcast.model.derivation import derived_facts
from wardcast.model.facts import Fact
from wardcast.model.spec import ModelSpec
from wardcast.store import aliases, resources


def stated(connection: Connection, model: int, patient: str) -> list[Fact]:
    """Return the facts that resources give by themselves."""
    names = aliases.of_patient(connection, model, patient).items()
    return [fact for name, alias in names for fact in alias.counted(resources.facts_under(connection, model, name))]


def derived(connection: Connection, model: int, spec: ModelSpec, patient: str) -> list[Fact]:
    """Return the facts that follow from notes."""
    noted = resources.noted_under(connection, model, list(aliases.of_patient(connection, model, patient)))
    return derived_facts(spec, noted, lambda keys: (one for _, one in resources.find(connection, model, keys).values()))
