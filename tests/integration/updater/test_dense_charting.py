"""A monitor's readings give the findings that the manual describes, however they are batched and trimmed."""

from random import Random

import pytest

from tests.support.feeds import fhir, worlds
from tests.support.oracles import findings_and_labels
from tests.support.oracles.findings_and_labels import Case, Value


@pytest.mark.parametrize("seed", range(6))
def test_bursts_of_readings_give_the_oracles_findings(pipeline, seed):
    """Bursts straddle the ends of slices, repeat an instant, come late, and lie further apart than any window."""
    random = Random(seed)
    values = []
    for hour in sorted(random.sample(range(1, 70), 5)):
        for _ in range(random.randint(1, 12)):
            effective = hour + random.randint(-8, 4) / 64
            values.append(Value("heart_rate", random.randint(50, 150), effective, effective + random.choice([0, 0, 2])))
    values += [Value("wbc", 9, hour + 0.5, hour + 0.5) for hour in range(0, 110, 3)]
    case = Case("p", 0, None, None, None, values)
    run = pipeline(frozen=True)
    for event in sorted(worlds.clean_feed("icu-sepsis", [case]), key=worlds.known):
        run.send([event])
    run.tick(111.5)
    expected, _ = findings_and_labels.expected(run.model, case, 111.5)
    assert run.findings() == {("p", fhir.at(time)): findings for time, findings in expected.items()}
