"""Judges a model on patients that it has not learned from: another cohort, or each fold of this one in turn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.errors import WardcastError
from wardcast.evaluation.survival import EVENT
from wardcast.method_names import ClassifierName
from wardcast.records.times import NEVER, format_duration
from wardcast.scoring.alert_burden import AlertBurdenAccumulator
from wardcast.studies.alert_burden import evaluate_alerts_at_landmark, has_later_findings, tally_slice_alerts
from wardcast.studies.baselines import choose_baseline, predict_baseline_risks
from wardcast.studies.cohort import LandmarkCohort, find_unrecorded_variables
from wardcast.studies.episodes import PatientHistories, ProgressCallback, UnansweredVariables, find_dependent_nodes
from wardcast.studies.metrics import DECISION_THRESHOLDS, ValidationMetrics, bootstrap_metrics, compute_auc_difference
from wardcast.studies.results import HorizonResult, RoutingAccuracy, ValidationReport, generate_warnings
from wardcast.studies.training_set_filter import count_training_overlap
from wardcast.studies.two_level import TwoLevelEncoder, TwoLevelModel, assign_horizon_classes
from wardcast.versions.fitted_folder import FittedModel
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

TWO_LEVEL = "two-level"


@dataclass(frozen=True)
class ValidationPlan:
    folds: int = 5
    landmark: int | None = None  # by default, the first slice that teaches
    resamples: int = 200
    two_level: ClassifierName | None = None
    oversample: bool = False
    first: int = NEVER
    closed: bool = False  # a cohort's table, in which no label is still to come
    unanswered: UnansweredVariables = field(default_factory=dict)


def validate(
    fitted: FittedModel,
    patients: PatientHistories,
    now: int,
    plan: ValidationPlan,
    refit: Callable[[PatientHistories], ModelVersion] | None,
    progress: ProgressCallback,
) -> ValidationReport:
    """With `refit`, cross-validate. A patient's fold is their place in the input, modulo the number of folds."""
    model = fitted.version.model
    landmark = model.spec.learning.from_slice * model.layout.step if plan.landmark is None else plan.landmark
    if landmark % model.layout.step:
        raise WardcastError(f"A landmark is a whole number of steps of {format_duration(model.layout.step)}.")
    every_slice = has_later_findings(model, patients, now)
    # With nothing to come later, an episode that lacks a required input would never be given a risk.
    cohort = LandmarkCohort.at_slice(model, patients, now, landmark // model.layout.step, needs_inputs=not every_slice)
    absent = find_unrecorded_variables(model.spec, {fact.variable for _, own in patients for fact in own})
    unanswered = {place: plan.unanswered[name] for place, (name, _) in enumerate(patients) if name in plan.unanswered}
    cohort = replace(cohort, unknown=absent if plan.closed else (), unanswered=unanswered)
    folds, risks = cohort.patient_indices % plan.folds, np.empty((len(cohort.patient_indices), len(model.horizons)))
    if len(set(folds.tolist())) < plan.folds:
        raise WardcastError(f"{len(folds)} episodes are too few for {plan.folds} folds.")
    alerted = [name for name, outcome in model.spec.outcomes.items() if outcome.alert]
    tallies = [AlertBurdenAccumulator(model, name, NEVER if plan.closed else now) for name in alerted if every_slice]
    for fold in range(plan.folds):
        progress("Fitting folds" if refit else "Scoring", fold, plan.folds)
        version = refit([one for i, one in enumerate(patients) if i % plan.folds != fold]) if refit else fitted.version
        if version.unestimated_outcomes:
            raise WardcastError(
                f"The model has no prior for {version.unestimated_outcomes[0]}, and has not been fitted."
            )
        risks[folds == fold] = version.predict_risks(cohort.build_feature_batch(version.model, folds == fold))
        if tallies:
            tally_slice_alerts(version, patients[fold :: plan.folds], now, plan.first, tallies)
    alerts = [tally.report() for tally in tallies]
    for name in () if every_slice else alerted:
        usable = cohort.usable[name]
        alert_risks = risks[usable, model.alert_column(name)]
        alerts.append(evaluate_alerts_at_landmark(model, name, alert_risks, cohort.follow_ups[name].select(usable)))

    results, routing = list[HorizonResult](), None
    for name in model.spec.outcomes:
        progress("Resampling", len(results), len(model.horizons))
        others, routed = _others(model, cohort, name, folds, plan)
        own = risks[:, [outcome == name for outcome, _ in model.horizons]]
        results, routing = [*results, *_results(model, cohort, name, own, others, plan.resamples)], routing or routed
    seen = (
        0
        if refit
        else count_training_overlap(fitted.training_set_filter, cohort.episode_keys)
        if fitted.training_set_filter
        else None
        if fitted.origin
        else 0
    )
    shares = np.where(find_dependent_nodes(model, absent), 1, np.isnan(cohort.features.values).mean(axis=0)).tolist()
    missing = dict(zip(model.spec.nodes, shares, strict=True))
    count = len(set(cohort.patient_indices.tolist()))
    return ValidationReport(
        model=model.name,
        title=model.spec.title,
        design="cross-validation" if refit else "external",
        folds=plan.folds,
        resamples=plan.resamples,
        landmark=format_duration(landmark),
        patients=count,
        episodes=len(folds),
        left_out=len(patients) - count,
        left_out_reasons=dict(cohort.left_out),
        overlap=seen,
        missing=missing,
        thresholds=DECISION_THRESHOLDS.tolist(),
        results=results,
        routing=routing,
        warnings=list(generate_warnings(results, seen, len(folds), absent, cohort.left_out)),
        alerts=alerts,
    )


def _others(
    model: Model, cohort: LandmarkCohort, outcome: str, folds: Ints, plan: ValidationPlan
) -> tuple[dict[str, Floats], RoutingAccuracy | None]:
    usable = cohort.usable[outcome]
    follow_up = cohort.follow_ups[outcome]
    horizons = model.spec.outcomes[outcome].horizons
    if not (follow_up.endings[usable] == EVENT).any():
        raise WardcastError(f"No onset of {outcome} is recorded. `wardcast check` shows what is read.")
    nodes = next(one.graph.names for one in model.intervals if one.graph.names[0] == outcome)
    baseline, inputs = (
        choose_baseline(follow_up, dynamic=bool(model.spec.step)),
        cohort.build_baseline_inputs(model, nodes),
    )
    found = {name: np.zeros((len(folds), len(horizons))) for name in (baseline, *[TWO_LEVEL] * bool(plan.two_level))}
    findings, guessed = cohort.build_feature_batch(model).findings, np.zeros(len(folds), np.int64)
    for testing in (folds == fold for fold in range(plan.folds)):
        training = usable & ~testing
        found[baseline][testing] = predict_baseline_risks(baseline, inputs, follow_up, training, testing, horizons)
        if plan.two_level:
            levels = TwoLevelModel.fit(
                TwoLevelEncoder(model, outcome),
                findings[training],
                follow_up.select(training),
                plan.two_level,
                oversample=plan.oversample,
            )
            found[TWO_LEVEL][testing], guessed[testing] = (
                levels.predict_risks(findings[testing]),
                levels.predict_classes(findings[testing]),
            )
    if not plan.two_level:
        return found, None
    classes = assign_horizon_classes(follow_up, horizons)
    known = usable & (classes >= 0)
    accuracy, majority = (guessed[known] == classes[known]).mean(), np.bincount(classes[known]).max() / known.sum()
    return found, RoutingAccuracy(plan.two_level, plan.oversample, int(known.sum()), float(accuracy), float(majority))


def _results(
    model: Model, cohort: LandmarkCohort, outcome: str, risks: Floats, others: dict[str, Floats], count: int
) -> Iterator[HorizonResult]:
    usable, follow_up = cohort.usable[outcome], cohort.follow_ups[outcome]
    members = model.discretiser.subgroup_membership(cohort.build_feature_batch(model).findings).T & usable

    def judged(own: Floats, rows: Mask, horizon: int) -> tuple[ValidationMetrics, Floats]:
        return bootstrap_metrics(own[rows], follow_up.select(rows), horizon, cohort.patient_indices[rows], count)

    for i, horizon in enumerate(model.spec.outcomes[outcome].horizons):
        main = judged(risks[:, i], usable, horizon)
        rest = {name: judged(own[:, i], usable, horizon) for name, own in others.items()}
        groups = zip(model.spec.monitoring.subgroups, members, strict=True)
        labels, weights = follow_up.select(usable).labels_and_weights_at(horizon)
        share = labels @ weights / max(weights.sum(), 1e-300)
        yield HorizonResult(
            outcome,
            format_duration(horizon),
            main[0],
            {name: own[0] for name, own in rest.items()},
            {name: compute_auc_difference(main, own) for name, own in rest.items()},
            {name: judged(risks[:, i], rows, horizon)[0] for name, rows in groups if rows.any()},
            (share - (1 - share) * DECISION_THRESHOLDS / (1 - DECISION_THRESHOLDS)).tolist(),
            int(((weights > 0) & (labels == 0)).sum()),
        )
