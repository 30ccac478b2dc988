"""Finds out whether a result behind a charted score has since been corrected or withdrawn."""

from operator import attrgetter

import numpy as np
from sqlalchemy import Connection

from wardcast.records.facts import EFFECTIVE, KNOWN, Fact
from wardcast.store.delivery.chart_rows import ChartedResult, ChartRow
from wardcast.store.records import patient_records
from wardcast.store.registry.models import StoredModel


def load_latest_results(
    connection: Connection, stored: StoredModel, patient_id: str, as_of: int
) -> tuple[ChartedResult, ...]:
    """Return each measured variable's latest result, among those that were known at a time."""
    variables = stored.model.spec.variables
    facts = patient_records.load_direct_facts(connection, stored.id, patient_id)
    known_facts = facts.select(facts.rows[:, KNOWN] <= as_of).select_first_and_last()
    latest = {
        fact.variable: _to_result(fact)
        for fact in sorted(known_facts, key=attrgetter("effective"))
        if fact.variable in variables and variables[fact.variable].resource == "Observation"
    }
    return tuple(latest.values())


def rests_on_corrected_result(connection: Connection, stored: StoredModel, row: ChartRow) -> bool:
    """Return whether any of the results behind a row's latest entry is no longer the patient's."""
    facts = patient_records.load_direct_facts(connection, stored.id, row.key.patient)
    simultaneous = facts.select(np.isin(facts.rows[:, EFFECTIVE], [result.time for result in row.entry.results]))
    return not set(row.entry.results) <= set(map(_to_result, simultaneous))


def _to_result(fact: Fact) -> ChartedResult:
    return ChartedResult(fact.variable, fact.effective, fact.value)
