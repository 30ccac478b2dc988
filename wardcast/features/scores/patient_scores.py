"""Gives one patient's scores, such as SOFA, by name. `evaluation.py` says how a formula is worked out."""

import numpy as np

from wardcast.arrays import Floats
from wardcast.features.layout import Layout
from wardcast.features.scores.evaluation import evaluate_scores, find_series
from wardcast.features.scores.windows import Moments, Readings


class PatientScores:
    """The scores of one patient, whose `facts` are as `facts_to_array` gives them."""

    def __init__(self, layout: Layout, facts: Floats) -> None:
        self._programs = layout.score_programs
        self._facts = facts

    def evaluate(self, name: str, moments: Moments) -> Floats:
        """Return a score at each moment. That of a score with readings is its latest within its own window."""
        fact_rows = np.array([0, len(self._facts)])
        moment_offsets = np.array([0, len(moments.times)])
        program = self._programs.compile(scores=(name,))
        return evaluate_scores(program, self._facts, fact_rows[:1], fact_rows[1:], moments, moment_offsets)[:, 0]

    def find_readings(self, name: str) -> Readings:
        """Return the readings of a variable, or of a score that has `at`."""
        [readings] = find_series(self._programs.compile(series=(name,)), self._facts)
        return readings
