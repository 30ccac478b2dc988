"""An episode's keys are hashes of exactly the text on which saved filters depend."""

from hashlib import blake2b

import numpy as np

from wardcast.features.episodes import Episode
from wardcast.features.layout import Layout
from wardcast.records.facts import EFFECTIVE, VALUE, VARIABLE
from wardcast.records.times import HOUR, NEVER, YEAR
from wardcast.spec.loading import parse_spec
from wardcast.studies.episodes import StudyEpisode
from wardcast.studies.training_set_filter import hash_episodes

LAYOUT = Layout(
    parse_spec(
        """
name: simulated
step: 1h
variables:
  stay: {resource: Encounter, element: type, codes: ICU}
  pulse: {codes: pulse, unit: /min, range: [0, 300]}
  born: {resource: Patient, element: birthDate}
  diagnosis: {resource: Condition, codes: ill}
episode: {starts: stay, end: negative}
nodes:
  fast: {last: pulse, cuts: [100]}
outcomes:
  ill: {variable: diagnosis, horizons: 1h, label_lag: 0h}
arcs: [{from: ill, to: all}]
""",
        "model.yaml",
    )
)


def hash_fact_by_fact(member):
    variables = list(LAYOUT.spec.variables.items())
    start = member.episode.start
    record = []
    ages = []
    for number, value, effective in member.facts[:, [VARIABLE, VALUE, EFFECTIVE]].tolist():
        if number >= 2 * len(variables):
            continue
        name, variable = variables[int(number) % len(variables)]
        if variable.element == "birthDate":
            value = round((start - value) / YEAR, 1)
            ages.append(value)
        if number >= len(variables):
            value *= 0
        record.append((round(effective - start) if variable.is_timed else 0, name, value))
    record.sort()
    contents = (
        [member.patient_id, [fact for fact in record if fact[0] <= 0]],
        [member.patient_id, ages, member.episode.at_risk_until - start],
        record,
    )
    return tuple(blake2b(repr(content).encode(), digest_size=32).digest() for content in contents)


def simulate_episode(random, number):
    start = int(random.integers(-(10**12), 10**12))
    facts = np.zeros((random.choice([0, 1, 40, 9000], p=[0.2, 0.2, 0.5, 0.1]), 4))
    facts[:, VARIABLE] = random.integers(2 * len(LAYOUT.spec.variables) + 2, size=len(facts))
    facts[:, VALUE] = random.choice([0.0, -0.0, 1.0, -2.5, 0.1 + 0.2, 1e-7, 1e17, -3e11], len(facts))
    facts[:, EFFECTIVE] = start + random.integers(-3, 4, len(facts)) * HOUR
    end = NEVER if number % 2 else start + HOUR
    episode = Episode(start, end, None, False, (NEVER,), (True,), True, True, False, (NEVER,))
    return StudyEpisode(number, f"o'{number}é", facts, episode)


def test_hashing_many_episodes_at_once_equals_hashing_each_ones_sorted_facts():
    random = np.random.default_rng(0)
    members = [simulate_episode(random, number) for number in range(60)]
    assert hash_episodes(LAYOUT, members) == [hash_fact_by_fact(member) for member in members]


def test_an_episode_with_no_facts_has_keys_too():
    member = simulate_episode(np.random.default_rng(0), 0)._replace(facts=np.empty((0, 4)))
    assert hash_episodes(LAYOUT, [member]) == [hash_fact_by_fact(member)]
    assert hash_episodes(LAYOUT, []) == []
