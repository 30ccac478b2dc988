"""The threshold at which each outcome's alerts keep to their budget."""

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, insert, literal, select

from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.tables import budgets

c = budgets.c


class BudgetThreshold(Struct, frozen=True):
    time: int
    budget: float
    threshold: float | None = None  # None until there are enough recorded risks
    excess: float = 1.0  # of live alerts over those that the recorded risks would raise


def load_budget_thresholds(connection: Connection, model: int) -> dict[str, BudgetThreshold]:
    rows = connection.execute(select(c.outcome, c.content).where(c.model == model))
    return {outcome: msgspec.msgpack.decode(content, type=BudgetThreshold) for outcome, content in rows}


def load_effective_thresholds(connection: Connection, stored: StoredModel) -> dict[str, float | None]:
    """Return the threshold in force for each outcome that has an alert."""
    rules = {name: own.alert for name, own in stored.model.spec.outcomes.items() if own.alert}
    found = load_budget_thresholds(connection, stored.id) if any(rule.budget for rule in rules.values()) else {}
    return {
        name: (found[name].threshold if rule.budget and name in found else None) or rule.threshold
        for name, rule in rules.items()
    }


def save(connection: Connection, model: int, outcome: str, setting: BudgetThreshold) -> None:
    upsert_rows(connection, budgets, [(model, outcome, msgspec.msgpack.encode(setting))])


def copy_to_successor(connection: Connection, old: int, new: int) -> None:
    rows = select(literal(new), c.outcome, c.content).where(c.model == old)
    connection.execute(insert(budgets).from_select(list(c), rows))
