"""The baseline that a validation compares a model with: a plain regression on the same inputs, not cut into states.

A `FollowUp` holds each row's time to the outcome, a competing event or censoring. Times and horizons are in ms.
"""

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.evaluation.cox import CoxModel
from wardcast.evaluation.survival import COMPETING, FollowUp


def choose_baseline(follow_up: FollowUp, *, dynamic: bool) -> str:
    """Return "Cox" for a model with time steps, and otherwise "logistic".

    With competing events it is always "logistic", since a Cox model overstates a risk that another event can cut short.
    """
    has_competing_events = (follow_up.endings == COMPETING).any()
    return "Cox" if dynamic and not has_competing_events else "logistic"


def predict_baseline_risks(
    name: str, inputs: Floats, follow_up: FollowUp, training: Mask, testing: Mask, horizons: list[int]
) -> Floats:
    """Fit the named baseline on the `training` rows of `inputs`, and return its risks as `testing` row x horizon.

    Inputs are standardised. One that is missing takes the training mean, and an indicator.
    """
    # scikit-learn is slow to import, and most commands never need it.
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    preprocessing = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    training_inputs = preprocessing.fit_transform(inputs[training])
    testing_inputs = preprocessing.transform(inputs[testing])
    training_follow_up = follow_up.select(training)
    if name == "Cox":
        cox = CoxModel.fit(training_inputs, training_follow_up)
        return np.column_stack([cox.predict_risks(testing_inputs, horizon) for horizon in horizons])

    risks = []
    for horizon in horizons:
        labels, weights = training_follow_up.labels_and_weights_at(horizon)
        if len(set(labels[weights > 0])) < 2:  # a regression needs both classes
            risks.append(np.full(len(testing_inputs), labels.max()))
        else:
            regression = LogisticRegression(max_iter=1000).fit(training_inputs, labels, weights)
            risks.append(regression.predict_proba(testing_inputs)[:, 1])
    return np.column_stack(risks)
