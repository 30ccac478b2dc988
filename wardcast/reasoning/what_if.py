"""A patient's risk with other findings, or under another treatment."""

from dataclasses import dataclass

import numpy as np

from wardcast.bayes.causal import ASSOCIATION_CAVEAT
from wardcast.errors import WardcastError
from wardcast.features.discretisation import MISSING
from wardcast.features.slice_runs import SliceRun
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.suppositions import SupposedValues, apply_supposed_values
from wardcast.reasoning.treatments import NOT_CAUSAL_CAVEAT, TreatedSubject, check_treatments, treatment_assumption

TEST_ORDERING_CAVEAT = (
    "It also counts the test's being done, which this model reads as a sign in itself. "
    "For the effect of the value alone, compare two values."
)


@dataclass(frozen=True)
class WhatIfResult:
    outcome: str
    horizon: str
    before: float  # what `probability` is to be compared with
    probability: float
    interval: tuple[float, float] | None  # 90% credible; None for a counterfactual
    changed: dict[str, str | None]  # the nodes that differ; None for one that is now unknown
    assumption: str
    adjusted_for: dict[str, list[str] | None] | None = None  # for each treatment, beside the findings
    unsupported: list[str] | None = None  # why no data stands behind a treatment's effect, if so
    bounds: tuple[float, float] | None = None  # of a counterfactual, under any mechanisms
    causal: bool = False  # whether the difference is a treatment's effect, which only a causal model can say


def what_if(
    subject: Subject,
    findings: SupposedValues | None = None,
    do: SupposedValues | None = None,
    *,
    counterfactual: bool = False,
    run: SliceRun | None = None,
) -> WhatIfResult:
    """Change `findings`, then set the treatments in `do`. If `looking_back`, ask what would have been."""
    check_treatments(subject.model, do or {})
    (other, nodes), about = apply_supposed_values(subject, findings or {}, run), (subject.outcome, subject.horizon)
    if not do:
        if counterfactual:
            raise WardcastError("A counterfactual needs a treatment to set.")
        changed, spec = _differences(subject, other), subject.model.spec
        ordered = any(subject.describe_state(n) == MISSING or spec.nodes[n].kind in ("since", "count") for n in changed)
        return WhatIfResult(
            *about,
            subject.predict_with_interval()[0],
            *other.predict_with_interval(),
            changed,
            ASSOCIATION_CAVEAT + f" {TEST_ORDERING_CAVEAT}" * ordered,
        )

    treated = TreatedSubject.from_treatments(other, do, run)
    grounds = treated.find_adjustment_sets(), treated.find_unsupported_reasons()
    causal = subject.model.spec.causal
    if counterfactual:
        twins = treated.counterfactuals()
        risk, low, high = (
            1 - np.prod([1 - np.array([one.probability, *one.bounds]) for one in twins], axis=0)
        ).tolist()
        changed = _differences(subject, other.with_evidence(treated.treatment_states))
        assumption = max((one.assumption for one in twins), key=len) if causal else NOT_CAUSAL_CAVEAT
        return WhatIfResult(
            *about, other.predict_with_interval()[0], risk, None, changed, assumption, *grounds, (low, high), causal
        )
    if downstream := [name for name in nodes if name in treated.affected_nodes]:
        raise WardcastError(f"{downstream[0]} follows from the treatment, so it cannot be supposed beside it.")
    risk, interval = treated.subject.predict_with_interval(treated.readouts)
    changed = _differences(subject, treated.subject)
    assumption = treatment_assumption(subject.model)
    return WhatIfResult(
        *about, treated.predict_comparator_risk(), risk, interval, changed, assumption, *grounds, causal=causal
    )


def _differences(subject: Subject, other: Subject) -> dict[str, str | None]:
    return {
        n: other.describe_state(n) for n in subject.model.spec.nodes if other.evidence.get(n) != subject.evidence.get(n)
    }
