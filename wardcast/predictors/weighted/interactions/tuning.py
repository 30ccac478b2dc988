"""Chooses how many interaction tables to fit, of how many tests, and the base's share, by cross-validation by patient.

The *base* is what the model gives before any table is added. The tables can correct a share of it better than the
whole, because they then learn the rest in their own, finer, way. A *case* is one time step of a patient.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, States
from wardcast.evaluation.logistic import gradient_and_hessian
from wardcast.predictors.regression.gaussian_weights import GaussianWeights
from wardcast.predictors.weighted.interactions.boosting import Booster, BoostingSettings
from wardcast.predictors.weighted.interactions.layout import Parent
from wardcast.predictors.weighted.interactions.search import SearchSpace
from wardcast.predictors.weighted.interactions.tables import LabelledCases

RATE = 0.05
"""The share of its cells' errors that a table corrects. It is raised if too many tables would be needed."""
_TRIAL_RATE = 0.15
"""A trial takes longer steps than the fit that it stands for, and so needs fewer."""
_TABLES_BETWEEN_CHECKS = 8
_PATIENCE = 3
"""How many checks in a row may fail to improve before a trial ends."""
_MOST_TRIAL_TABLES = 280
_TEST_COUNTS = (2, 4, 6)
_BASE_SHARES = (0.15, 0.4, 1.0)
"""The lowest comes first, and is kept unless another is clearly better, since it holds up best at another hospital."""
_LEAST_GAIN = 2.0
"""By how much held-out log likelihood must rise for a change to count, with each onset's cases counted as one."""
PSEUDO_ONSETS = 16.0
"""How many onsets must be expected in a cell for its errors to be half believed."""
_SLOPE_PRECISION = 1.0


class Recipe(NamedTuple):
    """What cross-validation chose.

    Attributes:
        base_share: The share of the base that the tables are added to.
        tests: The most yes/no tests in a table.
        table_count: How many tables to search for.
        rate: The share of its cells' errors that each table corrects.
        slope: What the base and the tables are then multiplied by, to calibrate them on held-out patients.

    """

    base_share: float = 1.0
    tests: int = 0
    table_count: int = 0
    rate: float = RATE
    slope: float = 1.0


class _Trial(NamedTuple):
    """The best point in one cross-validated run of boosting."""

    loss: float
    base_share: float
    tests: int
    table_count: int
    log_odds: Floats  # of each case, from the fold that held it out


def find_intercept(log_odds: Floats, labels: States, weights: Floats) -> float:
    """Return what must be added to every log odds for the expected onsets to equal the observed."""
    onsets = weights @ labels
    start = np.log((onsets + 0.5) / (weights.sum() - onsets + 0.5)) - np.average(log_odds, weights=weights)
    prior = GaussianWeights(np.array([start]), np.array([[0.01]]))
    return float(prior.fit(np.ones((len(labels), 1)), labels, weights, log_odds).mean[0])


@dataclass(frozen=True, eq=False)
class TableSearch:
    """The search for tables on one set of cases.

    Attributes:
        space: The cases, as the search reads them.
        data: The cases. Its offsets are the part of the log odds that is never scaled.
        cases_per_onset: How many successive cases one onset labels. They are near-copies, and count as one.
        first_tests: Tests that each begin one of the first tables.

    """

    space: SearchSpace
    data: LabelledCases
    cases_per_onset: int
    first_tests: Sequence[Parent] = ()

    def start_boosting(self, base: Floats, tests: int, rate: float, is_held_out: Mask | None = None) -> Booster:
        """Return a booster with no tables, whose log odds are a base moved to the right mean."""
        data = self.data
        weights = data.weights if is_held_out is None else data.weights * ~is_held_out
        log_odds = data.offsets + base
        log_odds += find_intercept(log_odds, data.labels, weights + 1e-12)
        settings = BoostingSettings(tests, float(rate), PSEUDO_ONSETS * self.cases_per_onset)
        return Booster(self.space, data._replace(weights=weights, offsets=log_odds), settings, self.first_tests)

    def choose_recipe(self, fold_bases: Sequence[Floats], folds: Ints, most_tables: int) -> tuple[Recipe, Floats]:
        """Return the best recipe, and the log odds that it gives each case when that case's fold is held out.

        `folds` has each case's fold. `fold_bases` has, for each fold, every case's base from a fit without that fold.
        """
        held_out_base = np.choose(folds, fold_bases) + self.data.offsets
        best = _Trial(self._measure_loss(held_out_base), 1.0, 0, 0, held_out_base)
        if most_tables:
            best = self._prefer(best, self._find_best_trial(fold_bases, folds, min(most_tables, _MOST_TRIAL_TABLES)))

        slope, log_odds = self._recalibrate(best.log_odds)
        total_rate = best.table_count * _TRIAL_RATE
        table_count = min(round(total_rate / RATE), most_tables)
        rate = total_rate / table_count if table_count else RATE
        return Recipe(best.base_share, best.tests, table_count, rate, slope), log_odds

    def find_slope(
        self, fold_bases: Sequence[Floats], folds: Ints, recipe: Recipe, tables: Sequence[Sequence[Parent]]
    ) -> float:
        """Return the slope that calibrates a recipe on held-out patients, when the tables' parents are given."""
        odds = []
        for fold, base in enumerate(fold_bases):
            booster = self.start_boosting(recipe.base_share * base, recipe.tests, recipe.rate, folds == fold)
            for parents in tables:
                booster.add_table(parents)
            odds.append(booster.odds)
        slope, _ = self._recalibrate(np.log(np.choose(folds, odds)))
        return slope

    def _recalibrate(self, log_odds: Floats) -> tuple[float, Floats]:
        """Return the best slope for some held-out log odds, and those log odds once they are calibrated.

        The slope has a prior around 1, and is never negative, which would turn the order over.
        """
        data = self.data
        scalable = log_odds - data.offsets
        centre = float(np.average(scalable, weights=data.weights))
        prior = GaussianWeights(np.array([centre, 1.0]), np.diag([0.01, _SLOPE_PRECISION * self.cases_per_onset]))
        design = np.column_stack([np.ones(len(scalable)), scalable - centre])
        coefficients = prior.fit(design, data.labels, data.weights, data.offsets, np.array([-np.inf, 0.0])).mean
        return float(coefficients[1]), design @ coefficients + data.offsets

    def _find_best_trial(self, fold_bases: Sequence[Floats], folds: Ints, most_tables: int) -> _Trial:
        """Choose the number of tests first, and then the base's share."""
        first_share, *other_shares = _BASE_SHARES
        with ThreadPoolExecutor(len(fold_bases)) as threads:
            run = partial(self._run_trial, threads, fold_bases, folds, most_tables)
            best = min((run(first_share, tests) for tests in _TEST_COUNTS), key=_get_loss)
            for share in other_shares:
                best = self._prefer(best, run(share, best.tests))
        return best

    def _prefer(self, usual: _Trial, other: _Trial) -> _Trial:
        """Return the `usual` trial, unless the other is clearly better."""
        return other if other.loss < usual.loss - _LEAST_GAIN * self.cases_per_onset else usual

    def _run_trial(
        self,
        threads: ThreadPoolExecutor,
        fold_bases: Sequence[Floats],
        folds: Ints,
        most_tables: int,
        share: float,
        tests: int,
    ) -> _Trial:
        """Boost in every fold at once, until the held-out loss stops falling."""
        boosters = [
            self.start_boosting(share * base, tests, _TRIAL_RATE, is_held_out=folds == fold)
            for fold, base in enumerate(fold_bases)
        ]
        held_out_rows = [np.flatnonzero(folds == fold) for fold in range(len(boosters))]
        best = None
        table_count = 0
        while table_count < most_tables:
            added_count = min(_TABLES_BETWEEN_CHECKS, most_tables - table_count)
            list(threads.map(Booster.grow, boosters, repeat(added_count)))
            table_count += added_count
            log_odds = np.empty(len(folds))
            for booster, rows in zip(boosters, held_out_rows, strict=True):
                log_odds[rows] = np.log(booster.odds[rows])
            check = _Trial(self._measure_loss(log_odds), share, tests, table_count, log_odds)
            best = min(best or check, check, key=_get_loss)
            if best.table_count <= table_count - _PATIENCE * _TABLES_BETWEEN_CHECKS:
                break
        assert best is not None  # `most_tables` is positive
        return best

    def _measure_loss(self, log_odds: Floats) -> float:
        """Return the log loss, less what one Newton step of recalibration would gain, since the fit gets that."""
        data = self.data
        design = np.stack([np.ones(len(log_odds)), log_odds - data.offsets]).T
        gradient, hessian = gradient_and_hessian(design, data.labels, data.weights, np.array([0, 1.0]), data.offsets)
        log_losses = np.log1p(np.exp(-np.abs(log_odds))) + np.maximum(log_odds, 0) - data.labels * log_odds
        loss = data.weights @ log_losses
        return float(loss - gradient @ np.linalg.solve(hessian + np.eye(2), gradient) / 2)


def _get_loss(trial: _Trial) -> float:
    return trial.loss
