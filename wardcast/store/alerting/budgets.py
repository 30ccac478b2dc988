"""Stores the risk threshold at which each outcome's alerts keep to their budget.

A model file may give an alert a *budget*, in alerts for each 100 patient-days. `wardcast.monitoring.alert_budgets` then
finds the threshold that meets it, and the updater reads that from here. It is found from *recorded risks*: the one risk
that is stored for each patient at the end of each time step.
"""

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, insert, literal, select

from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.sql.driver import PreparedStatement
from wardcast.store.tables import budgets

_budget = budgets.c
_SELECT_THRESHOLDS = PreparedStatement(
    select(_budget.outcome, _budget.content).where(_budget.model == bindparam("model_id"))
)


class BudgetThreshold(Struct, frozen=True):
    """The threshold that was last found for one outcome's budget. It is stored by field name."""

    time: int  # when it was found, in ms on the model's clock
    budget: float  # the budget that it was found for
    threshold: float | None = None  # None until there are enough recorded risks
    excess: float = 1.0  # the ratio of live alerts to those that the recorded risks alone would raise


def load_budget_thresholds(connection: Connection, model_id: int) -> dict[str, BudgetThreshold]:
    """Return what was last saved for each outcome."""
    rows = _SELECT_THRESHOLDS.run(connection, model_id=model_id)
    return {outcome: msgspec.msgpack.decode(content, type=BudgetThreshold) for outcome, content in rows}


def load_effective_thresholds(connection: Connection, stored: StoredModel) -> dict[str, float | None]:
    """Return the threshold in force for each outcome that has an alert.

    That is the one found for its budget, or else the one in the model file, or else None.
    """
    rules = {name: outcome.alert for name, outcome in stored.model.spec.outcomes.items() if outcome.alert}
    thresholds = {name: rule.threshold for name, rule in rules.items()}
    if any(rule.budget for rule in rules.values()):
        for name, saved in load_budget_thresholds(connection, stored.id).items():
            if name in rules and rules[name].budget and saved.threshold:
                thresholds[name] = saved.threshold
    return thresholds


def save(connection: Connection, model_id: int, outcome: str, threshold: BudgetThreshold) -> None:
    """Store an outcome's threshold over its last one."""
    upsert_rows(connection, budgets, [(model_id, outcome, msgspec.msgpack.encode(threshold))])


def copy_to_successor(connection: Connection, old_model_id: int, new_model_id: int) -> None:
    """Copy a model's thresholds to the model that replaces it."""
    rows = select(literal(new_model_id), _budget.outcome, _budget.content).where(_budget.model == old_model_id)
    connection.execute(insert(budgets).from_select(list(_budget), rows))
