"""The outage detector tells a ward's daily and weekly rhythm from a feed that has gone silent."""

import numpy as np
import pytest

from tests.support.pipeline import source
from wardcast.records.times import HOUR
from wardcast.scoring.outage_detection import HourlyFeedCounts, OutageDetector, max_state_count


@pytest.mark.parametrize(
    ("rate", "patients", "silent"),
    [
        (lambda day, hour: 0.9 * (hour == 5 + 2 * (day >= 12)), 40, False),
        (lambda day, hour: 0.2 * (day % 7 >= 2), 40, False),
        (lambda day, hour: 0.9 * (hour == 5 and day < 12), 40, True),
        (lambda day, hour: 0.003 * (day < 12), 3, False),
    ],
    ids=["a morning round that moves", "nothing at weekends", "a morning round that stops", "three patients who leave"],
)
def test_the_wards_own_rhythm_is_no_silence(rate, patients, silent):
    model = source("icu-sepsis").fitted.version.model
    outages = []
    watch = OutageDetector(model, {}, -1)
    count = len(model.layout.watched_variables)
    for hour in range(16 * 24):
        states = np.zeros((count, max_state_count(model)), np.int64)
        states[0, 0] = 1000 * rate(*divmod(hour, 24))
        outages += watch.add_hour(hour, HourlyFeedCounts(1000, states, (states[:, 0] > 0) * (2**patients - 1)), outages)
    assert [outage.raised // HOUR // 24 for outage in outages] == [12] * silent
