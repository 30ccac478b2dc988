"""Cox regression, the standard method that a survival model's accuracy is compared with."""

from dataclasses import dataclass

import numpy as np

from wardcast.arrays import Floats
from wardcast.evaluation.logistic import damp_newton_step
from wardcast.evaluation.survival import EVENT, FollowUp

_MAX_NEWTON_STEPS = 100
_CONVERGED_STEP = 1e-9


@dataclass(frozen=True, eq=False)
class CoxModel:
    """Proportional hazards (Cox 1972), with Breslow's handling of ties and a light ridge."""

    coefficients: Floats  # the log hazard ratio of each covariate
    times: Floats  # of the events in the training data, ascending
    cumulative_hazard: Floats  # for covariates that are all 0. It is 0, then its value after each of `times`

    @classmethod
    def fit(cls, inputs: Floats, follow_up: FollowUp, ridge: float = 1.0) -> "CoxModel":
        """Maximise the partial likelihood by Newton's method. `inputs` has the shape (patients, covariates).

        A competing event counts as censoring.
        """
        # With the longest follow-up first, those at risk at any time are a prefix, and their sums are cumulative sums.
        order = np.argsort(-follow_up.times, kind="stable")
        covariates = inputs[order]
        times = follow_up.times[order]
        is_event = follow_up.endings[order] == EVENT
        risk_set_ends = (-times).searchsorted(-times, "right")[is_event] - 1  # for each event, the last row at risk

        coefficients = np.zeros(covariates.shape[1])
        for _ in range(_MAX_NEWTON_STEPS):
            hazards = np.exp(covariates @ coefficients)
            risk_set_totals = hazards.cumsum()[risk_set_ends]
            risk_set_means = (hazards[:, None] * covariates).cumsum(axis=0)[risk_set_ends] / risk_set_totals[:, None]
            baseline_at_exit = np.bincount(risk_set_ends, 1 / risk_set_totals, len(covariates))[::-1].cumsum()[::-1]
            expected_events = hazards * baseline_at_exit
            information = (covariates.T * expected_events) @ covariates - risk_set_means.T @ risk_set_means
            information += ridge * np.eye(len(coefficients))
            gradient = (covariates[is_event] - risk_set_means).sum(axis=0) - ridge * coefficients
            step = np.linalg.solve(information, gradient)
            if not np.abs(step).max(initial=0) > _CONVERGED_STEP:
                break
            coefficients += damp_newton_step(step, covariates)
        cumulative_hazard = np.concatenate([[0], (1 / risk_set_totals)[::-1].cumsum()])
        return cls(coefficients, times[is_event][::-1], cumulative_hazard)

    def predict_risks(self, inputs: Floats, horizon: float) -> Floats:
        """Return each row's probability of the event by `horizon`, which is in the unit of the follow-up times."""
        baseline = self.cumulative_hazard[self.times.searchsorted(horizon, "right")]
        risks: Floats = -np.expm1(-baseline * np.exp(inputs @ self.coefficients))
        return risks
