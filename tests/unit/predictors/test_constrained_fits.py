"""Isotonic regression, and logistic regression with bounds, against scikit-learn's and SciPy's solvers."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from sklearn.isotonic import IsotonicRegression

from wardcast.predictors.regression.gaussian_weights import GaussianWeights
from wardcast.predictors.regression.isotonic import fit_isotonic

CHAIN = [(state, state + 1) for state in range(15)]
VALLEY = [(state + 1, state) for state in range(6)] + CHAIN[6:]
CUBE = [(cell, cell | bit) for bit in (1, 2, 4, 8) for cell in range(16) if not cell & bit]
LOWEST = np.array([-np.inf, 0, 0.3, -np.inf, 0])


def fit_one_block(values, weights, pairs):
    return fit_isotonic(values, weights, np.array(pairs), np.array([0, len(pairs)]))


@pytest.mark.parametrize("weight_spread", [0, 1, 3], ids=["equal weights", "unequal", "very unequal"])
@pytest.mark.parametrize("trend", [0, -1], ids=["noise", "falling"])
def test_a_chain_is_scikit_learns_isotonic_regression(weight_spread, trend):
    random = np.random.default_rng(0)
    for _ in range(10):
        values = random.normal(size=16) + trend * np.arange(16) / 4
        weights = random.lognormal(0, weight_spread, 16)
        wanted = IsotonicRegression().fit_transform(np.arange(16), values, sample_weight=weights)
        assert fit_one_block(values, weights, CHAIN) == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("pairs", [VALLEY, CUBE], ids=["valley", "cube"])
def test_a_partial_order_gives_the_quadratic_programmes_solution_and_holds_to_the_last_bit(pairs):
    random = np.random.default_rng(0)
    better, worse = np.array(pairs).T
    for _ in range(5):
        values = random.normal(size=16)
        weights = random.lognormal(0, 1.5, 16)
        wanted = minimize(
            lambda fitted, values=values, weights=weights: weights @ (fitted - values) ** 2,
            np.zeros(16),
            method="SLSQP",
            constraints=LinearConstraint(np.eye(16)[worse] - np.eye(16)[better], 0),
            tol=1e-12,
        )
        fitted = fit_one_block(values, weights, pairs)
        assert fitted == pytest.approx(wanted.x, abs=1e-3)
        assert (fitted[better] <= fitted[worse]).all()


def test_blocks_are_fitted_apart_and_a_value_in_no_pair_stays():
    values = np.array([3.0, 1.0, 9.0, 1.0, 2.0])
    fitted = fit_isotonic(values, np.array([3.0, 1, 1, 1, 1]), np.array([[0, 1], [3, 4]]), np.array([0, 1, 2]))
    assert fitted == pytest.approx([2.5, 2.5, 9, 1, 2])
    assert values[0] == 3


def draw_regression():
    """Return a prior, and the design, labels, weights and offsets of rows whose true weights break two bounds."""
    random = np.random.default_rng(0)
    design = np.column_stack([np.ones(400), random.normal(size=(400, 4)) + random.normal(size=(400, 1))])
    offsets = random.normal(size=400)
    labels = (random.logistic(size=400) < design @ [-1, -0.8, 0, -0.5, 1] + offsets).astype(np.int8)
    prior = GaussianWeights(np.array([0, 0.2, 0.2, 0.2, 0.2]), np.eye(5) + 0.5)
    return prior, design, labels, random.uniform(0.5, 2, 400), offsets


def minimise_within_bounds(loss):
    return minimize(loss, np.ones(5), method="SLSQP", bounds=[(low, None) for low in LOWEST], tol=1e-12).x


def find_nearest_within_bounds(weights):
    return minimise_within_bounds(lambda mean: (mean - weights.mean) @ weights.precision @ (mean - weights.mean) / 100)


def test_a_bounded_fit_is_the_most_probable_point_within_the_bounds():
    prior, design, labels, sample_weights, offsets = draw_regression()

    def loss(mean):
        log_odds = design @ mean + offsets
        penalty = (mean - prior.mean) @ prior.precision @ (mean - prior.mean) / 2
        return (sample_weights @ (np.logaddexp(0, log_odds) - labels * log_odds) + penalty) / 100

    fitted = prior.fit(design, labels, sample_weights, offsets, LOWEST)
    assert fitted.mean == pytest.approx(minimise_within_bounds(loss), abs=1e-3)
    assert fitted.mean[1:3] == pytest.approx([0, 0.3])
    assert (fitted.mean >= LOWEST).all()


def test_a_bounded_update_is_the_nearest_point_to_the_free_one():
    prior, *rows = draw_regression()
    start = prior.fit(*rows, LOWEST)
    free = start.update(*rows)
    assert (free.mean < LOWEST).any()
    assert start.update(*rows, LOWEST).mean == pytest.approx(find_nearest_within_bounds(free), abs=1e-3)


def test_with_no_rows_the_prior_moves_to_the_nearest_point_within_the_bounds():
    prior, design, labels, sample_weights, _ = draw_regression()
    fitted = prior.fit(design[:0], labels[:0], sample_weights[:0], lowest=LOWEST)
    assert fitted.mean == pytest.approx(find_nearest_within_bounds(prior), abs=1e-3)
    assert np.array_equal(fitted.precision, prior.precision)
