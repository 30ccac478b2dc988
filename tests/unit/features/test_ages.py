"""An age in years is exact on each birthday."""

import numpy as np
import pytest

from wardcast.features.nodes.episode_constants import count_years_between
from wardcast.records.times import parse_instant


@pytest.mark.parametrize(
    ("born", "birthday", "years"),
    [
        ("2007-03-01", "2025-03-01", 18),
        ("1940-12-31", "2024-12-31", 84),
        ("2000-02-29", "2024-02-29", 24),
        ("2000-02-29", "2025-03-01", 25),
    ],
)
def test_an_age_turns_over_on_the_birthday(born, birthday, years):
    birth_dates = np.full(2, parse_instant(f"{born}T00:00Z"))
    just_before, on_the_day = count_years_between(birth_dates, parse_instant(f"{birthday}T00:00Z") + np.array([-1, 0]))
    assert on_the_day == years
    assert years - 0.01 < just_before < years
