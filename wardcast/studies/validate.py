"""Judges a model on patients that it has not learned from: another cohort, or each fold of this one in turn.

Each *episode* (a patient's period at risk) is scored once, at the *landmark*: a fixed time after its start. Its risks
are compared with what happened by each horizon, and with those of the *baseline*: a plain regression that is
cross-validated in the same cohort. `validation/results.py` defines the report that `wardcast validate` prints.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.errors import WardcastError
from wardcast.evaluation.survival import EVENT
from wardcast.learning.label_sources import report_choices
from wardcast.method_names import ClassifierName
from wardcast.progress import report_progress
from wardcast.records.horizons import format_horizon
from wardcast.records.times import NEVER, format_duration
from wardcast.scoring.alert_burden import AlertBurdenReport
from wardcast.studies.audit.auditor import Auditor, warn_of_direction
from wardcast.studies.audit.inputs import AuditInputs
from wardcast.studies.audit.moments import JudgedMoments, SliceCollector, gather_landmark_moments
from wardcast.studies.cohort import LandmarkCohort, find_unrecorded_variables
from wardcast.studies.episodes import (
    PatientHistories,
    StudyPatients,
    UnansweredVariables,
    find_period,
    find_study_episodes,
)
from wardcast.studies.exclusions import LACKS_INPUT
from wardcast.studies.fitting.fit_report import describe_fallbacks
from wardcast.studies.metrics import DECISION_THRESHOLDS, BootstrappedMetrics, bootstrap_metrics, compute_auc_difference
from wardcast.studies.training_set_filter import count_training_overlap
from wardcast.studies.two_level import TwoLevelEncoder, TwoLevelModel, assign_horizon_classes
from wardcast.studies.validation.alert_burden import evaluate_alerts_at_landmark, has_later_findings, tally_slice_alerts
from wardcast.studies.validation.baselines import choose_baseline, predict_baseline_risks
from wardcast.studies.validation.results import (
    LEAVE_ONE_SITE_OUT,
    HorizonResult,
    RoutingAccuracy,
    ValidationReport,
    generate_warnings,
)
from wardcast.studies.validation.trajectory_forecasts import (
    TrajectoryResult,
    TransitionCounts,
    count_transitions,
    summarise_forecasts,
    tally_forecasts,
)
from wardcast.versions.fitted_folder import FittedModel
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

TWO_LEVEL = "two-level"


@dataclass(frozen=True)
class ValidationPlan:
    """How to run a validation. Durations are in ms."""

    folds: int = 5
    landmark: int | None = None  # by default, the end of the first slice (time step) that the model learns from
    resamples: int = 200  # of the bootstrap
    two_level: ClassifierName | None = None  # also judge `two_level.py`'s rival model, with this classifier
    oversample: bool = False  # whether to balance that classifier's classes
    max_elapsed: int = NEVER  # alerts and hidden nodes are judged over this much of each episode; by default, all
    is_follow_up_complete: bool = False  # true for a cohort's table, in which no label is still to come
    threshold: float | None = None  # the audit's, in place of the model file's
    unanswered: UnansweredVariables = field(default_factory=dict)  # by patient, a table's empty yes-or-no cells
    # Each patient's site, in the order of the patients. If there are any, each site is one of the `folds`.
    patient_sites: Sequence[str] = ()

    @property
    def sites(self) -> list[str]:
        """The sites, in the order of their folds."""
        return sorted(set(self.patient_sites))

    def assign_folds(self, patient_count: int) -> Ints:
        """Return each patient's fold: their site's, or else their place in the input modulo the number of folds."""
        if not self.patient_sites:
            return np.arange(patient_count) % self.folds
        return np.searchsorted(self.sites, self.patient_sites)


def validate(
    fitted: FittedModel,
    patients: StudyPatients,
    now: int,
    plan: ValidationPlan,
    refit: Callable[[PatientHistories], ModelVersion] | None,
    *,
    audit_inputs: AuditInputs,
) -> ValidationReport:
    """Return how well a model predicts for the `patients`, by what is known of them at `now`.

    Without `refit`, the fitted model is judged as it is. With it, each fold is scored by a fit to the other folds.
    """
    model = fitted.version.model
    step = model.layout.step
    landmark = model.spec.learning.from_slice * step if plan.landmark is None else plan.landmark
    if landmark % step:
        raise WardcastError(f"A landmark is a whole number of steps of {format_duration(step)}.")
    has_time_series = has_later_findings(model, patients, now)
    # Without time series, a missing required input can never arrive, so such episodes are left out.
    gather_cohort = partial(
        LandmarkCohort.at_slice,
        model,
        patients,
        now,
        landmark // step,
        is_follow_up_complete=plan.is_follow_up_complete,
    )
    cohort = gather_cohort(needs_inputs=not has_time_series)
    unrecorded = find_unrecorded_variables(model.spec, {fact.variable for _, facts in patients for fact in facts})
    cohort = _mark_unknown_inputs(cohort, patients, plan, unrecorded)
    folds = _assign_folds(cohort, plan, len(patients))

    fold_versions = _fit_folds(patients, plan, refit) if refit else [fitted.version] * plan.folds
    risks, alerts, moments = _score_folds(
        model, fold_versions, patients, now, plan, cohort=cohort, folds=folds, has_time_series=has_time_series
    )
    trajectory = _judge_trajectory(model, fold_versions, patients, now, plan) if has_time_series else []
    results, routing = _judge_outcomes(model, cohort, risks, folds, plan)
    if not moments:  # the audit counts those who were given no risk too
        everyone = gather_cohort() if LACKS_INPUT in cohort.left_out else cohort
        shown_risks = np.full((len(everyone.members), risks.shape[1]), np.nan)
        shown_risks[everyone.has_inputs] = risks[cohort.has_inputs]
        moments = list(gather_landmark_moments(model, everyone, shown_risks, landmark))
    auditor = Auditor(model, audit_inputs, alerts, plan.threshold, plan.resamples, has_time_series)
    comparisons, fairness = auditor.judge(moments)
    overlap = 0 if refit else _count_overlap(fitted, cohort)
    first_day, last_day = find_period(cohort.members)
    patient_count = len(set(cohort.patient_indices.tolist()))
    return ValidationReport(
        model=model.name,
        title=model.spec.title,
        design=LEAVE_ONE_SITE_OUT if plan.patient_sites else "cross-validation" if refit else "external",
        folds=plan.folds,
        resamples=plan.resamples,
        landmark=format_duration(landmark),
        patients=patient_count,
        episodes=len(folds),
        left_out=len(patients) - patient_count,
        left_out_reasons=dict(cohort.left_out),
        overlap=overlap,
        missing=_compute_missing_shares(model, cohort, unrecorded),
        thresholds=DECISION_THRESHOLDS.tolist(),
        results=results,
        routing=routing,
        warnings=[
            *generate_warnings(results, overlap, len(folds), unrecorded, cohort.left_out),
            *warn_of_direction(comparisons),
            *describe_fallbacks(*(fold_versions if refit else [fitted.version])),
        ],
        alerts=alerts,
        trajectory=trajectory,
        labels=report_choices(model.spec),
        period=None if first_day == last_day else (first_day, last_day),  # an undated table has one made-up day
        comparisons=comparisons,
        fairness=fairness,
    )


def _fit_folds(
    patients: StudyPatients,
    plan: ValidationPlan,
    refit: Callable[[PatientHistories], ModelVersion],
) -> list[ModelVersion]:
    """Return, for each fold, a version that is fitted on the patients of the others."""
    fold_versions = []
    patient_folds = plan.assign_folds(len(patients))
    for fold in range(plan.folds):
        report_progress("Fitting folds", fold, plan.folds)
        try:
            fold_versions.append(refit(patients.select(patient_folds != fold)))
        except WardcastError as error:
            if not plan.patient_sites:
                raise
            raise WardcastError(f'Cannot fit without the site "{plan.sites[fold]}". {error}') from None
    return fold_versions


def _score_folds(
    model: Model,
    fold_versions: Sequence[ModelVersion],
    patients: StudyPatients,
    now: int,
    plan: ValidationPlan,
    *,
    cohort: LandmarkCohort,
    folds: Ints,
    has_time_series: bool,
) -> tuple[Floats, list[AlertBurdenReport], list[JudgedMoments]]:
    """Return the risks at the landmark as episode x horizon, what each alert would have done, and any slices to audit.

    If the data `has_time_series`, alerts are judged on every slice. Otherwise they have only those same risks. The
    audit takes every slice too, unless the plan names a landmark.
    """
    alerted = [name for name, outcome in model.spec.outcomes.items() if outcome.alert]
    audited = list(model.spec.outcomes) if has_time_series and plan.landmark is None else []
    collectors = {
        name: SliceCollector(model, name, NEVER if plan.is_follow_up_complete else now)
        for name in (audited or alerted if has_time_series else ())
    }
    risks = np.empty((len(folds), len(model.horizons)))
    for fold, version in enumerate(fold_versions):
        report_progress("Scoring", fold, plan.folds)
        if unestimated := version.unestimated_outcomes:
            raise WardcastError(f"The model has no prior for {unestimated[0]}, and has not been fitted.")
        risks[folds == fold] = cohort.predict_risks(version, folds == fold)
        if collectors:
            fold_patients = patients.select(plan.assign_folds(len(patients)) == fold)
            tally_slice_alerts(version, fold_patients, now, plan.max_elapsed, collectors.values())
    if not has_time_series:
        return risks, [_judge_alert_at_landmark(model, cohort, name, risks) for name in alerted], []
    moments = [collectors[name].gather(cohort.follow_ups[name].event_weight) for name in audited]
    return risks, [collectors[name].alerts.report() for name in alerted], moments


def _judge_trajectory(
    model: Model,
    fold_versions: Sequence[ModelVersion],
    patients: StudyPatients,
    now: int,
    plan: ValidationPlan,
) -> list[TrajectoryResult]:
    """Return how well any hidden nodes are forecast from every slice. The rules that rival them are cross-validated."""
    if not model.trajectory or model.spec.latent_classes:  # what stays as it is needs no forecast
        return []
    study_episodes, _ = find_study_episodes(model.layout, patients, now)
    patient_runs = [
        (study_episode.patient_index, run)
        for study_episode in study_episodes
        if (run := study_episode.closed_slices(model.layout, now, plan.max_elapsed)).closed
    ]
    if not patient_runs:
        return []
    patient_folds = plan.assign_folds(len(patients))
    runs_by_fold = [
        [run for patient, run in patient_runs if patient_folds[patient] == fold] for fold in range(plan.folds)
    ]

    @cache  # in an external validation, every fold has the same version
    def count_fold(version: ModelVersion, fold: int) -> TransitionCounts:
        assert version.trajectory
        return count_transitions(version.model, version.trajectory, runs_by_fold[fold])

    tallies = []
    tallied_patients: list[int] = []
    for fold, version in enumerate(fold_versions):
        report_progress("Forecasting", fold, plan.folds)
        assert version.trajectory
        training_counts = [count_fold(version, other) for other in range(plan.folds) if other != fold]
        tallies.append(tally_forecasts(version.model, version.trajectory, runs_by_fold[fold], training_counts))
        tallied_patients += [patient for patient, _ in patient_runs if patient_folds[patient] == fold]
    return summarise_forecasts(model, tallies, np.array(tallied_patients), plan.resamples)


def _mark_unknown_inputs(
    cohort: LandmarkCohort, patients: PatientHistories, plan: ValidationPlan, unrecorded: list[str]
) -> LandmarkCohort:
    """Return the cohort with what its table is silent on marked as unknown, so that it is not taken for a "no"."""
    unanswered = {
        index: plan.unanswered[patient_id]
        for index, (patient_id, _) in enumerate(patients)
        if patient_id in plan.unanswered
    }
    return replace(cohort, unknown=unrecorded if plan.is_follow_up_complete else (), unanswered=unanswered)


def _assign_folds(cohort: LandmarkCohort, plan: ValidationPlan, patient_count: int) -> Ints:
    """Return each episode's fold, which is its patient's, or raise if a fold has none."""
    folds = plan.assign_folds(patient_count)[cohort.patient_indices]
    if empty_sites := [site for fold, site in enumerate(plan.sites) if fold not in folds]:
        raise WardcastError(f'The site "{empty_sites[0]}" has no episode to judge. Drop it, or join it to another.')
    if len(set(folds.tolist())) < plan.folds:
        raise WardcastError(f"The episodes are too few for {plan.folds} folds: only {len(folds)}.")
    return folds


def _judge_alert_at_landmark(model: Model, cohort: LandmarkCohort, outcome: str, risks: Floats) -> AlertBurdenReport:
    usable = cohort.usable[outcome]
    alert_risks = risks[usable, model.alert_column(outcome)]
    return evaluate_alerts_at_landmark(model, outcome, alert_risks, cohort.follow_ups[outcome].select(usable))


def _count_overlap(fitted: FittedModel, cohort: LandmarkCohort) -> int | None:
    """Return how many of the cohort's episodes the model was fitted on, or None if its fit kept no record."""
    if fitted.training_set_filter:
        return count_training_overlap(fitted.training_set_filter, cohort.episode_keys)
    return None if fitted.origin else 0  # with no origin, it has only its priors


def _compute_missing_shares(model: Model, cohort: LandmarkCohort, unrecorded: list[str]) -> dict[str, float]:
    """Return, by node, the share of episodes with no value. It is 1 if none of its variables is ever recorded.

    A score may be known without some of its variables.
    """
    never_recorded = set(unrecorded)
    is_unfed = [bool(node.variables) and never_recorded >= set(node.variables) for node in model.spec.nodes.values()]
    shares = np.where(is_unfed, 1, np.isnan(cohort.features.values).mean(axis=0))
    return dict(zip(model.spec.nodes, shares.tolist(), strict=True))


def _judge_outcomes(
    model: Model, cohort: LandmarkCohort, risks: Floats, folds: Ints, plan: ValidationPlan
) -> tuple[list[HorizonResult], RoutingAccuracy | None]:
    """Return a result for each outcome and horizon and, if asked for, the first outcome's two-level accuracy."""
    results: list[HorizonResult] = []
    first_routing = None
    for outcome in model.spec.outcomes:
        report_progress("Resampling", len(results), len(model.horizons))
        if not (cohort.follow_ups[outcome].endings[cohort.usable[outcome]] == EVENT).any():
            raise WardcastError(f"No onset of {outcome} is recorded. `wardcast check` shows what is read.")
        baseline, baseline_risks = _cross_validate_baseline(model, cohort, outcome, folds, plan.folds)
        rival_risks = {baseline: baseline_risks}
        if plan.two_level:
            rival_risks[TWO_LEVEL], routing = _cross_validate_two_level(
                model, cohort, outcome, folds, plan, plan.two_level
            )
            first_routing = first_routing or routing
        outcome_risks = risks[:, [name == outcome for name, _ in model.horizons]]
        site_rows = {site: folds == fold for fold, site in enumerate(plan.sites)}
        results += _judge_horizons(model, cohort, outcome, outcome_risks, rival_risks, site_rows, plan.resamples)
    return results, first_routing


def _cross_validate_baseline(
    model: Model, cohort: LandmarkCohort, outcome: str, folds: Ints, fold_count: int
) -> tuple[str, Floats]:
    """Return the name of an outcome's baseline regression, and its out-of-fold risks as episode x horizon."""
    follow_up = cohort.follow_ups[outcome]
    horizons = model.spec.outcomes[outcome].horizons
    baseline = choose_baseline(follow_up, dynamic=bool(model.spec.step))
    nodes = next(interval.graph.names for interval in model.intervals if interval.graph.names[0] == outcome)
    inputs = cohort.build_baseline_inputs(model, nodes)
    risks = np.zeros((len(folds), len(horizons)))
    for fold in range(fold_count):
        testing = folds == fold
        training = cohort.usable[outcome] & ~testing
        risks[testing] = predict_baseline_risks(baseline, inputs, follow_up, training, testing, horizons)
    return baseline, risks


def _cross_validate_two_level(
    model: Model, cohort: LandmarkCohort, outcome: str, folds: Ints, plan: ValidationPlan, classifier: ClassifierName
) -> tuple[Floats, RoutingAccuracy]:
    """Return the two-level framework's out-of-fold risks as episode x horizon, and its classifier's accuracy.

    That rival model has a network for each horizon, which gives its risk. Its classifier, which chooses between the
    networks when therapies are ranked, is judged apart.
    """
    usable = cohort.usable[outcome]
    follow_up = cohort.follow_ups[outcome]
    encoder = TwoLevelEncoder(model, outcome)
    findings = cohort.build_feature_batch(model).findings
    risks = np.zeros((len(folds), len(encoder.horizons)))
    predicted_classes = np.zeros(len(folds), np.int64)
    for fold in range(plan.folds):
        testing = folds == fold
        training = usable & ~testing
        two_level = TwoLevelModel.fit(
            encoder, findings[training], follow_up.select(training), classifier, oversample=plan.oversample
        )
        risks[testing] = two_level.predict_risks(findings[testing])
        predicted_classes[testing] = two_level.predict_classes(findings[testing])

    classes = assign_horizon_classes(follow_up, encoder.horizons)
    is_known = usable & (classes >= 0)
    return risks, RoutingAccuracy(
        classifier=classifier,
        oversampled=plan.oversample,
        patients=int(is_known.sum()),
        accuracy=float((predicted_classes[is_known] == classes[is_known]).mean()),
        majority=float(np.bincount(classes[is_known]).max() / is_known.sum()),
    )


def _judge_horizons(
    model: Model,
    cohort: LandmarkCohort,
    outcome: str,
    risks: Floats,
    rival_risks: dict[str, Floats],
    site_rows: dict[str, Mask],
    resamples: int,
) -> Iterator[HorizonResult]:
    """Yield a result for each of an outcome's horizons. The model's and the rivals' risks are episode x horizon."""
    usable = cohort.usable[outcome]
    follow_up = cohort.follow_ups[outcome]
    findings = cohort.build_feature_batch(model).findings
    memberships = model.discretiser.subgroup_membership(findings).T & usable
    subgroups = dict(zip(model.spec.monitoring.subgroups, memberships, strict=True))
    if groups := model.spec.outcomes[outcome].groups:
        states = findings[:, list(model.spec.nodes).index(groups.by)]
        for number, name in enumerate(model.discretiser.states[groups.by]):
            subgroups[f"{groups.by}={name}"] = usable & (states == number)

    def measure(episode_risks: Floats, rows: Mask, horizon: int) -> BootstrappedMetrics:
        patients = cohort.patient_indices[rows]
        return bootstrap_metrics(episode_risks[rows], follow_up.select(rows), horizon, patients, resamples)

    for column, horizon in enumerate(model.spec.outcomes[outcome].horizons):
        overall = measure(risks[:, column], usable, horizon)
        rivals = {name: measure(rival[:, column], usable, horizon) for name, rival in rival_risks.items()}
        labels, weights = follow_up.select(usable).labels_and_weights_at(horizon)
        incidence = labels @ weights / max(weights.sum(), 1e-300)
        treat_all_benefit = incidence - (1 - incidence) * DECISION_THRESHOLDS / (1 - DECISION_THRESHOLDS)
        yield HorizonResult(
            outcome=outcome,
            horizon=format_horizon(horizon),
            model=overall.metrics,
            others={name: rival.metrics for name, rival in rivals.items()},
            auc_gains={name: compute_auc_difference(overall, rival) for name, rival in rivals.items()},
            subgroups={
                name: measure(risks[:, column], rows, horizon).metrics for name, rows in subgroups.items() if rows.any()
            },
            sites={
                site: measure(risks[:, column], rows & usable, horizon).metrics
                for site, rows in site_rows.items()
                if (rows & usable).any()
            },
            treat_all=treat_all_benefit.tolist(),
            without_event=int(((weights > 0) & (labels == 0)).sum()),
        )
