"""Patients who remember their episodes give the same ones as a fresh search. They are simulated."""

import numpy as np

from wardcast.features.layout import Layout
from wardcast.records.facts import Fact
from wardcast.records.times import DAY, HOUR
from wardcast.spec.loading import parse_spec
from wardcast.studies.episodes import StudyPatients, find_study_episodes

TEXT = """
name: simulated
step: 1h
variables:
  stay: {resource: Encounter, element: type, codes: ICU}
  pulse: {codes: pulse, unit: /min, range: [0, 300]}
  diagnosis: {resource: Condition, codes: ill}
episode: {starts: stay, end: negative, silence: 72h}
nodes:
  fast: {last: pulse, cuts: [100]}
outcomes:
  ill: {variable: diagnosis, horizons: 1h, label_lag: 0h}
arcs: [{from: ill, to: all}]
"""
PATIENTS = [
    ("never admitted", [Fact("pulse", 80, HOUR, HOUR)]),
    ("early", [Fact("stay", 1, HOUR, HOUR), Fact("pulse", 80, 2 * HOUR, 2 * HOUR)]),
    ("late", [Fact("stay", 1, DAY, DAY), Fact("pulse", 120, DAY + HOUR, DAY + HOUR)]),
]


def list_episodes(layout, patients, now):
    members, left_out = find_study_episodes(layout, patients, now)
    return [member._replace(facts=member.facts.tolist()) for member in members], left_out


def test_remembered_episodes_follow_the_selection_the_time_and_the_model_file():
    patients = StudyPatients(PATIENTS)
    patient_layout, hasty_layout = (Layout(parse_spec(TEXT.replace("72h", hours), "m")) for hours in ("72h", "12h"))
    results = []
    for layout, now in ((patient_layout, 9 * DAY), (patient_layout, 2 * DAY), (hasty_layout, 2 * DAY)):
        results.append(list_episodes(layout, PATIENTS, now))
        assert list_episodes(layout, patients, now) == results[-1]
        last_two = patients.select(np.array([False, True, True]))
        assert list_episodes(layout, last_two, now) == list_episodes(layout, PATIENTS[1:], now)
    assert results[0] != results[1] != results[2]
