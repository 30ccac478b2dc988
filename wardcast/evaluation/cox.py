"""The Cox model that a survival model is judged against."""

from dataclasses import dataclass

import numpy as np

from wardcast.arrays import Floats
from wardcast.evaluation.logistic import damp_newton_step
from wardcast.evaluation.survival import EVENT, FollowUp


@dataclass(frozen=True, eq=False)
class CoxModel:
    """Proportional hazards (Cox 1972), with Breslow's handling of ties and a light ridge."""

    coefficients: Floats
    times: Floats
    cumulative_hazard: Floats

    @classmethod
    def fit(cls, inputs: Floats, follow_up: FollowUp, ridge: float = 1.0) -> "CoxModel":
        order = np.argsort(-follow_up.times, kind="stable")
        x, times, events = inputs[order], follow_up.times[order], follow_up.endings[order] == EVENT
        last, beta = (-times).searchsorted(-times, "right")[events] - 1, np.zeros(x.shape[1])
        for _ in range(100):
            hazards = np.exp(x @ beta)
            totals = hazards.cumsum()[last]
            means = (hazards[:, None] * x).cumsum(axis=0)[last] / totals[:, None]
            exposure = hazards * np.bincount(last, 1 / totals, len(x))[::-1].cumsum()[::-1]
            information = (x.T * exposure) @ x - means.T @ means + ridge * np.eye(len(beta))
            step = np.linalg.solve(information, (x[events] - means).sum(axis=0) - ridge * beta)
            if not np.abs(step).max(initial=0) > 1e-9:
                break
            beta += damp_newton_step(step, x)
        return cls(beta, times[events][::-1], np.concatenate([[0], (1 / totals)[::-1].cumsum()]))

    def predict_risks(self, inputs: Floats, horizon: float) -> Floats:
        found: Floats = -np.expm1(
            -self.cumulative_hazard[self.times.searchsorted(horizon, "right")] * np.exp(inputs @ self.coefficients)
        )
        return found
