"""Selections from a table of facts give what the same questions give of all its facts."""

import random

import pytest

from wardcast.features.measurements import format_measurements
from wardcast.records.facts import Fact, FactTable, pack_facts
from wardcast.shipped import load_model_source

NAMES = ["heart_rate", "lactate", "icu_stay", "temperature", "creatinine"]


@pytest.mark.parametrize("fact_count", [0, 3, 200])
def test_the_first_and_last_facts_show_the_same_latest_measurements_in_the_same_order(fact_count):
    rng = random.Random(fact_count)
    spec = load_model_source("icu-sepsis").spec
    facts = [
        Fact(rng.choice(NAMES[:4]), rng.random(), rng.randrange(20), rng.randrange(20, 23)) for _ in range(fact_count)
    ]
    table = FactTable(pack_facts(facts, {name: number for number, name in enumerate(NAMES)}), NAMES)
    shown = dict(format_measurements(spec, table.select_first_and_last()))
    assert list(shown.items()) == list(dict(format_measurements(spec, facts)).items())
    assert list(table.select_variables({"lactate"})) == [fact for fact in facts if fact.variable == "lactate"]
