"""Takes out of a likelihood what it holds of the cells that have too few patients.

A *cell* is one group's patients in one state of the clock or of a covariate, or in one segment of a spline. The
likelihood holds each cell's mean inputs, and in a cell of one those are that patient's own values. Giving the cell a
free weight and maximising over it removes them. `regression` says which weights a likelihood has.
"""

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.predictors.hazard_terms import spread_over_weights
from wardcast.predictors.spline_hazard.coding import SplineCoding
from wardcast.predictors.spline_hazard.design import GroupedDesign
from wardcast.predictors.spline_hazard.likelihood import QuadraticLikelihood
from wardcast.predictors.spline_hazard.regression import find_period_starts

MIN_FITTED_PATIENTS = 3
"""A fit keeps nothing of a cell with fewer patients."""
_ROUNDING = 1e-9


def list_clock_cells(coding: SplineCoding) -> Floats:
    """Return cell x baseline weight, for one group. Its product with a row of the design is 1 if that is in it."""
    return np.linalg.inv(coding.baseline_terms).T.astype(np.float64)


def list_cells(coding: SplineCoding, term_units: Floats) -> Floats:
    """Return the same for all of one group's cells and weights. For a segment, the product is how far a row reaches."""
    term_count = len(coding.term_names)
    selectors = np.eye(1 + term_count + len(coding.covariates))  # of the intercept, each term and each unknown
    cells = [selectors[:0]]
    for place, node in enumerate(coding.covariates):
        terms = np.flatnonzero(coding.term_owners == place)
        is_unknown = selectors[[1 + term_count + place]]
        if node in coding.splines:
            cells.append(selectors[1 + terms] / term_units[terms, None])
            terms_by_state = np.empty((1, 0))  # its only state is to be known
            terms = terms[:0]
        else:
            terms_by_state = coding.codings[place].matrix
        to_states = np.linalg.pinv(np.column_stack([np.ones(len(terms_by_state)), terms_by_state])).T
        cells += [to_states @ np.vstack([selectors[0] - is_unknown, selectors[1 + terms]]), is_unknown]
    covariate_cells = np.vstack(cells)

    by_period = []
    for period in np.linalg.pinv(np.unique(coding.period_terms, axis=0)).T:
        baseline = np.outer(covariate_cells[:, 0], find_period_starts(coding) @ period)
        by_period.append(spread_over_weights(baseline, np.tile(period, (len(baseline), 1)), covariate_cells[:, 1:]))
    clock_cells = list_clock_cells(coding)
    return np.vstack([np.pad(clock_cells, ((0, 0), (0, by_period[0].shape[1] - len(clock_cells)))), *by_period])


def without_few_patients(
    likelihood: QuadraticLikelihood, cells: Floats, design: GroupedDesign, patients: Ints
) -> QuadraticLikelihood:
    """Return the likelihood of a design matrix without the cells that too few patients are in, given each row's."""
    all_cells = _list_for_groups(likelihood, cells)
    patient_counts = [len(np.unique(patients[np.abs(design.multiply(cell)) > _ROUNDING])) for cell in all_cells]
    return _remove_cells(likelihood, all_cells[np.less(patient_counts, MIN_FITTED_PATIENTS)])


def without_few_onsets(likelihood: QuadraticLikelihood, cells: Floats, min_onsets: float) -> QuadraticLikelihood:
    """Return the likelihood without the cells that expect too few onsets, and with nothing of a group that does.

    A cell's information is the variance of its number of onsets, and so a little less than the number expected.
    """
    all_cells = _list_for_groups(likelihood, cells)
    is_rare = ((all_cells @ likelihood.information) * all_cells).sum(axis=1) < min_onsets
    weight_count = cells.shape[1]
    is_kept = np.repeat(np.diag(likelihood.information)[::weight_count] >= min_onsets, weight_count)
    return _remove_cells(likelihood, all_cells[is_rare]).transform(np.diag(is_kept.astype(np.float64)))


def _list_for_groups(likelihood: QuadraticLikelihood, cells: Floats) -> Floats:
    return np.kron(np.eye(len(likelihood.slope) // cells.shape[1]), cells).astype(np.float64)


def _remove_cells(likelihood: QuadraticLikelihood, cells: Floats) -> QuadraticLikelihood:
    """Return the likelihood maximised over a free weight for each cell, which is a Schur complement."""
    information = likelihood.information
    slope = likelihood.slope
    for cell in cells:
        column = information @ cell
        if (pivot := cell @ column) > _ROUNDING:
            information = information - np.outer(column, column) / pivot
            slope = slope - column * (cell @ slope) / pivot
    return QuadraticLikelihood(information, slope)
