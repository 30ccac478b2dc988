"""The plain regression that a model must be compared with, on the same inputs uncut."""

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.evaluation.cox import CoxModel
from wardcast.evaluation.survival import COMPETING, FollowUp


def choose_baseline(follow_up: FollowUp, *, dynamic: bool) -> str:
    """A Cox model would overstate a risk that another event can cut short."""
    return "Cox" if dynamic and not (follow_up.endings == COMPETING).any() else "logistic"


def predict_baseline_risks(
    name: str, inputs: Floats, follow_up: FollowUp, training: Mask, testing: Mask, horizons: list[int]
) -> Floats:
    """Numbers are standardised. One that is missing takes the training mean, and an indicator."""
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    prepare = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    known = prepare.fit_transform(inputs[training])
    new = prepare.transform(inputs[testing])
    past = follow_up.select(training)
    if name == "Cox":
        cox = CoxModel.fit(known, past)
        return np.column_stack([cox.predict_risks(new, horizon) for horizon in horizons])
    risks = []
    for labels, weights in map(past.labels_and_weights_at, horizons):
        if len(set(labels[weights > 0])) < 2:
            risks.append(np.full(len(new), labels.max()))
        else:
            risks.append(LogisticRegression(max_iter=1000).fit(known, labels, weights).predict_proba(new)[:, 1])
    return np.column_stack(risks)
