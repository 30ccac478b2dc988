"""The results of a validation, and the warnings that go with them. The fields' names are the keys of its JSON.

An *episode* is one period in which a patient is at risk. An *event* here is an episode that had the outcome, not a
message from a feed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from wardcast.evaluation.performance import MetricEstimate
from wardcast.learning.label_sources import LabelReport
from wardcast.phrases import phrase_count
from wardcast.scoring.alert_burden import AlertBurdenReport
from wardcast.studies.exclusions import UNDATED_OUTCOME
from wardcast.studies.metrics import ValidationMetrics
from wardcast.studies.validation.trajectory_forecasts import TrajectoryResult

LEAVE_ONE_SITE_OUT = "leave-one-site-out"
MIN_EVENTS = 100
"""About how many events it takes to judge calibration."""
MIN_NON_EVENTS = 20
MIN_GROUP_PATIENTS = 11
"""The fairness table gives no count or figure for a smaller group."""
MIN_GROUP_CASES = 10
"""With fewer cases, or fewer episodes that were seen not to be, the model is not judged in a group."""
ATTRIBUTES = ("sex", "age", "race", "ethnicity", "unit")
ALL_PATIENTS = "all"
"""The attribute of the fairness table's first row, whose group is everyone."""


@dataclass(frozen=True)
class HorizonResult:
    """How well one outcome was predicted at one horizon."""

    outcome: str
    horizon: str
    model: ValidationMetrics
    others: dict[str, ValidationMetrics]  # rival models, such as a plain regression; always cross-validated here
    auc_gains: dict[str, MetricEstimate | None]  # the model's AUC less each other's
    subgroups: dict[str, ValidationMetrics]  # those that are monitored, and the outcome's groups as "node=state"
    treat_all: list[float]  # the net benefit of acting for everyone, at each of the report's thresholds
    without_event: int  # episodes that are known not to have had the outcome by the horizon
    sites: dict[str, ValidationMetrics] = field(default_factory=dict)  # at each that was left out in turn


@dataclass(frozen=True)
class RoutingAccuracy:
    """The accuracy of the classifier in `two_level.py`, a rival model that is never served.

    It picks one of two networks by predicting a class: an event by the first horizon, by the second, or by neither.
    """

    classifier: str
    oversampled: bool
    patients: int  # the episodes whose class is known
    accuracy: float
    majority: float  # the accuracy of always guessing the commonest class


@dataclass(frozen=True)
class ScoreComparison:
    """The model beside a score in use, for one outcome and horizon, at the moments when both had a value.

    A *moment* is a time at which a risk was due. Each difference is the model's figure less the score's.
    """

    score: str
    outcome: str
    horizon: str
    window: str  # how soon an onset must follow for an alert to be true
    origin: str  # where the score's values come from
    holds: str | None  # how long a recorded value stands; None if for the whole episode, or if it is worked out
    worse: str  # "high" or "low"
    every_slice: bool  # false if each episode has one moment, at the landmark
    coverage_model: float  # the share of all the moments at which it had a value
    coverage_score: float
    coverage_both: float
    moments: int
    patients: int
    episodes: int
    cases: int  # episodes with an onset that an alert could have preceded
    has_enough_cases: bool  # and enough that were followed without the outcome. If not, no verdict is given
    threshold_score: str
    threshold_model: float
    is_threshold_stated: bool  # if not, the score's is the one whose burden is nearest to the model's own
    alerts_model: float  # fewer than the score's only if no threshold raises as many
    alerts_score: float
    curve_model: list[tuple[float, float]]  # alerts for each 100 episodes, and the share of cases caught
    curve_score: list[tuple[float, float]]
    auc_model: MetricEstimate | None
    auc_score: MetricEstimate | None
    auc_difference: MetricEstimate | None
    sensitivity_model: MetricEstimate | None  # the share of cases caught
    sensitivity_score: MetricEstimate | None
    sensitivity_difference: MetricEstimate | None
    precision_model: MetricEstimate | None  # the share of alerts that are true
    precision_score: MetricEstimate | None
    precision_difference: MetricEstimate | None
    lead_hours_model: MetricEstimate | None = None  # the median, among the cases caught; only with `every_slice`
    lead_hours_score: MetricEstimate | None = None
    lead_hours_difference: MetricEstimate | None = None
    brier_model: MetricEstimate | None = None  # these six are only for a score that is a probability
    brier_score: MetricEstimate | None = None
    brier_difference: MetricEstimate | None = None
    observed_expected_model: MetricEstimate | None = None
    observed_expected_score: MetricEstimate | None = None
    observed_expected_difference: MetricEstimate | None = None

    @property
    def runs_backwards(self) -> bool:
        """Whether the score ranks patients clearly worse than chance, as it would if read the wrong way up."""
        return bool(self.auc_score and self.auc_score.high < 0.5 and self.has_enough_cases)


@dataclass(frozen=True)
class GroupFigures:
    """One row of the fairness table. Each ratio is to the attribute's largest group with enough cases."""

    outcome: str
    horizon: str
    window: str  # how soon an onset must follow for an alert to be true
    every_slice: bool  # false if each episode is judged once, at the landmark
    threshold: float
    threshold_basis: str  # where the threshold comes from, in words
    attribute: str  # one of `ATTRIBUTES`, or `ALL_PATIENTS`
    group: str
    is_largest: bool
    size: str  # "enough"; "few cases", which leaves the model unjudged; or "suppressed", which leaves no figure
    concerns: dict[str, str]  # by figure, a sentence on how it is clearly worse here than in another group
    patients: int | None = None  # the three counts are also None if they would give a suppressed group's away
    episodes: int | None = None
    cases: int | None = None
    rate: MetricEstimate | None = None  # the share of episodes with the outcome
    rate_ratio: MetricEstimate | None = None
    coverage: MetricEstimate | None = None  # the share of moments at which a risk was given
    coverage_ratio: MetricEstimate | None = None
    auc: MetricEstimate | None = None
    auc_ratio: MetricEstimate | None = None
    observed_expected: MetricEstimate | None = None
    observed_expected_ratio: MetricEstimate | None = None
    flag_rate: MetricEstimate | None = None  # the share of episodes with any alert
    flag_rate_ratio: MetricEstimate | None = None
    sensitivity: MetricEstimate | None = None  # the share of cases caught
    sensitivity_ratio: MetricEstimate | None = None
    precision: MetricEstimate | None = None  # the share of alerts that are true
    precision_ratio: MetricEstimate | None = None


@dataclass(frozen=True)
class SummarySection:
    """One part of the summary in plain words."""

    heading: str
    paragraphs: list[str]


@dataclass(frozen=True)
class ValidationReport:
    """Everything that one validation found."""

    model: str
    title: str
    design: str  # "external", "cross-validation" or `LEAVE_ONE_SITE_OUT`
    folds: int
    resamples: int
    landmark: str  # how long after its start each episode was scored
    patients: int
    episodes: int
    left_out: int  # patients with no eligible episode at risk at the landmark
    left_out_reasons: dict[str, int]  # all that was read and not judged
    overlap: int | None  # of these episodes, those that the model was fitted on; None if that cannot be told
    missing: dict[str, float]  # the share of episodes with no value, by node
    thresholds: list[float]  # of the decision curves
    results: list[HorizonResult]
    routing: RoutingAccuracy | None
    warnings: list[str]
    alerts: list[AlertBurdenReport]
    trajectory: list[TrajectoryResult]  # empty unless the model has hidden nodes, and the data has time series
    labels: list[LabelReport]  # for each outcome that has more than one source of labels
    period: tuple[str, str] | None  # the first and last day on which an episode began; None for an undated table
    comparisons: list[ScoreComparison]
    fairness: list[GroupFigures]
    summary: list[SummarySection] = field(default_factory=list)


def generate_warnings(
    results: list[HorizonResult], overlap: int | None, episodes: int, unrecorded: list[str], left_out: Mapping[str, int]
) -> Iterator[str]:
    """Yield a sentence or two for each reason to doubt a validation's figures.

    `overlap` is how many of the `episodes` were in the training data, or None if that is not known. `unrecorded` are
    the variables that no patient has, and `left_out` counts the exclusions by reason.
    """
    if overlap:
        yield (
            f"{overlap:,} of these {episodes:,} episodes were in the training data, so the figures are too good. "
            f"Use --folds, or other patients."
        )
    if overlap is None:
        yield "This fit keeps no record of its patients. Make sure that none of these were in its training data."
    if undated := left_out.get(UNDATED_OUTCOME):
        yield (
            f"Episodes whose outcome has no time of onset: {undated:,}. The dated ones are weighted to stand for them, "
            "except in the fit of a Cox model and in the figures on alerts. Send the times of onset."
        )
    for result in results:
        if result.model.auc is None:
            yield (
                f"{result.outcome} at {result.horizon} cannot be judged: "
                "too few were followed that long, or had the outcome."
            )
        elif result.model.events < MIN_EVENTS:
            events = phrase_count(result.model.events, "event")
            yield (
                f"{result.outcome} at {result.horizon} has only {events}. "
                f"About {MIN_EVENTS} are needed to judge calibration."
            )
        if result.model.auc and result.without_event < MIN_NON_EVENTS:
            yield (
                f"{result.outcome} at {result.horizon} rests on too few who were followed that long without it: "
                f"{result.without_event}. Do not rely on its figures."
            )
    if unrecorded:
        names = ", ".join(unrecorded)
        yield f"No patient has any record of: {names}. If the data has them, check their headings or codes."
