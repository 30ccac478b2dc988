"""The shape of a model file. `docs/model-file.md` is its reference."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from wardcast.method_names import StructureMethodName
from wardcast.records.facts import trip_fact_name
from wardcast.records.times import DAY, HOUR, parse_duration


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _conversion(value: object) -> object:
    return value if isinstance(value, dict) else {"times": value}


def _code(value: object) -> object:
    if isinstance(value, float):
        raise ValueError("YAML reads this code as a number and may drop its zeros. Put it in quotes.")
    return value if isinstance(value, dict) else {"code": value}


def _text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,62}$")]
Names = Annotated[list[Name], BeforeValidator(_listed), Field(min_length=1)]
Text = Annotated[str, BeforeValidator(_text), StringConstraints(min_length=1)]
Duration = Annotated[int, BeforeValidator(parse_duration)]
PositiveDuration = Annotated[Duration, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
ProbabilityRow = list[Annotated[float, Field(ge=0)]]


class StrictSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class CodeSpec(StrictSection):
    code: Text
    category: Text | None = None
    unit: str | None = None  # of a number that is sent without one


Codes = Annotated[list[Annotated[CodeSpec, BeforeValidator(_code)]], BeforeValidator(_listed)]
Texts = Annotated[list[Text], BeforeValidator(_listed)]


class UnitConversion(StrictSection):
    """The model's value is (sent value - `minus`) x `times` / `over`."""

    minus: float = 0.0
    times: Positive = 1.0
    over: Positive = 1.0
    at_least: float | None = None  # the lowest plausible value as sent, where this unit needs more than `range`


class VariableSpec(StrictSection):
    resource: Literal[
        "Observation", "Condition", "Encounter", "Patient", "Procedure", "DiagnosticReport", "Medication",
        "MedicationAdministration", "MedicationStatement", "MedicationRequest", "MedicationDispense",
    ] = "Observation"  # fmt: skip
    element: Literal["gender", "birthDate", "deceased", "class", "type", "serviceType"] | None = None
    codes: Codes = []
    locations: Texts = []
    trips: Texts = []  # the places that a patient visits without leaving the stay
    recovery: Texts = []  # the places that prolong a trip, and are otherwise units of their own
    nested: bool = True  # whether an Encounter that is part of another counts
    unit: str | None = None
    units: dict[str, Annotated[UnitConversion, BeforeValidator(_conversion)]] = {}
    range: tuple[float, float] | None = None
    categories: dict[Text, Texts] = {}
    per_slice: Literal["median", "last"] = "median"
    prevalence: dict[Text, Positive] = {}  # of each category, where a classifier that reports on it was trained
    treatment: bool = False
    occurrence: bool = False  # an Observation that says only that it was made, such as a culture

    @property
    def is_stay(self) -> bool:
        return self.resource == "Encounter" and not self.categories

    @property
    def is_number(self) -> bool:
        return self.is_measurement and not self.categories

    @property
    def is_measurement(self) -> bool:
        """Whether its facts are Observations' values: numbers or categories."""
        return self.resource == "Observation" and not self.occurrence

    @property
    def is_timed(self) -> bool:
        return self.resource != "Patient" or self.element == "deceased"

    @property
    def is_occurrence(self) -> bool:
        """Whether its facts say only that something happened, and when."""
        return self.is_timed and not self.is_measurement and self.resource != "Encounter"


class EligibilitySpec(StrictSection):
    node: Name
    at_least: float | None = None
    at_most: float | None = None
    states: list[Text] | None = None
    reason: Text


class EpisodeSpec(StrictSection):
    starts: Name
    end: Literal["negative", "censors"]
    ends: Name | None = None
    competing: bool = False
    lookback: Duration = 0
    rejoin: Duration = 0
    silence: PositiveDuration | None = None
    first_data: PositiveDuration | None = None
    longest: PositiveDuration | None = None
    eligible: list[EligibilitySpec] = []


class Percentiles(StrictSection):
    percentiles: Annotated[list[Annotated[float, Field(gt=0, lt=100)]], Field(min_length=1)]


VALUE_NODE_KINDS = ("last", "new", "mean", "max", "min", "trend", "count", "since", "change", "ratio", "has", "age")
TIME_NODE_KINDS = ("hours_before", "elapsed")
WINDOWED_NODE_KINDS = ("mean", "max", "min", "trend", "count")


class NodeSpec(StrictSection):
    last: Name | None = None
    new: Name | None = None
    mean: Name | None = None
    max: Name | None = None
    min: Name | None = None
    trend: Name | None = None
    count: Name | None = None
    since: Name | None = None
    change: Name | None = None
    ratio: tuple[Name, Name] | None = None
    has: Name | None = None
    age: Name | None = None
    hours_before: Name | None = None
    elapsed: Literal["slices"] | None = None
    over: PositiveDuration | None = None
    cuts: list[float] | Percentiles | None = None
    states: list[Text] | None = None
    missing: Literal["state", "unknown"] | None = None

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in VALUE_NODE_KINDS + TIME_NODE_KINDS) != 1:
            raise ValueError(f"A node needs exactly one of: {', '.join(VALUE_NODE_KINDS + TIME_NODE_KINDS)}.")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in VALUE_NODE_KINDS + TIME_NODE_KINDS if getattr(self, kind) is not None)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.ratio or (() if self.elapsed else (getattr(self, self.kind),))


class HiddenNodeSpec(StrictSection):
    states: Annotated[list[Text], Field(min_length=2)]
    start: ProbabilityRow


class ArcSpec(StrictSection):
    parent: Name = Field(alias="from")
    children: Names = Field(alias="to")


def _chance(value: object) -> object:
    return [1 - value, value] if isinstance(value, int | float) and not isinstance(value, bool) else value


class NoisyPriorSpec(StrictSection):
    """The node's distribution with no cause, and with each "parent=state" as its only cause."""

    leak: Annotated[ProbabilityRow, BeforeValidator(_chance)]
    causes: dict[Text, Annotated[ProbabilityRow, BeforeValidator(_chance)]]


class RegressionPriorSpec(StrictSection):
    """The prior standard deviations of a logistic model's terms, in log odds."""

    effect_sd: Positive = 0.4
    intercept_sd: Positive = 3.0
    baseline_sd: Positive = 0.5
    change_sd: Positive = 0.25
    straightness: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the correlation between one node's steps
    changes_at: Annotated[list[Annotated[int, Field(ge=1)]], BeforeValidator(_listed), Field(max_length=10)] = []
    ordered: Annotated[list[Name], BeforeValidator(_listed)] = []


class PriorSpec(StrictSection):
    rows: ProbabilityRow | dict[Text, ProbabilityRow] | None = None
    noisy: NoisyPriorSpec | None = None
    regression: RegressionPriorSpec | None = None
    strength: Positive | dict[Text, Positive] | None = None
    anchor: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @property
    def equivalent_sample_size(self) -> float:
        """How many cases a row is worth, on average."""
        if isinstance(self.strength, dict):
            return sum(self.strength.values()) / max(len(self.strength), 1)
        return self.strength or (200.0 if self.regression else 1.0)


class WeightPriorSpec(StrictSection):
    centre: float = 0.2
    ridge: Positive = 300.0


class ContextSpec(StrictSection):
    """Some of a node's states: those named, or those on one side of a cut."""

    node: Name
    states: Texts = []
    at_most: float | None = None
    above: float | None = None

    @model_validator(mode="after")
    def _has_one_test(self) -> Self:
        if bool(self.states) + (self.at_most is not None) + (self.above is not None) != 1:
            raise ValueError("A context needs exactly one of: states, at_most, above.")
        return self

    @property
    def bound(self) -> float:
        return self.at_most or self.above or 0.0


class WeightingSpec(WeightPriorSpec):
    pooling: Positive = 400.0
    daily_drift: Annotated[float, Field(ge=0)] = 0.01
    nodes: dict[Name, WeightPriorSpec] = {}
    contexts: Annotated[dict[Name, ContextSpec], Field(max_length=50)] = {}


class OutcomeRuleSpec(StrictSection):
    """A test of one variable's facts, or a combination of such tests."""

    variable: Name | None = None
    state: Text | None = None
    at_least: float | None = None
    at_most: float | None = None
    above: float | None = None
    below: float | None = None
    rise: Positive | None = None
    fall: Positive | None = None
    times: Positive | None = None
    any: Annotated[list["OutcomeRuleSpec"], Field(max_length=50)] = []
    all: Annotated[list["OutcomeRuleSpec"], Field(max_length=50)] = []
    within: PositiveDuration | None = None
    ordered: bool = False
    at: Literal["first", "last"] = "last"

    @property
    def variables(self) -> set[str]:
        return {self.variable} if self.variable else {name for part in self.any + self.all for name in part.variables}

    @property
    def max_backdating(self) -> int:
        """How long after an onset the facts that show it can be effective."""
        own = (self.within or 0) if self.at == "first" else 0
        return own + max((part.max_backdating for part in self.any + self.all), default=0)


class AlertSpec(StrictSection):
    horizon: PositiveDuration | None = None  # by default, the outcome's first
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    budget: Positive | None = None  # alerts in 100 patient-days
    clear_below: Annotated[float, Field(gt=0, le=1)] = 0.8  # as a share of the threshold
    quiet: Duration = 8 * HOUR
    window: PositiveDuration | None = None  # how soon an onset must follow for an alert to count; by default, `horizon`


class OutcomeSpec(StrictSection):
    variable: Name | None = None
    state: Text | None = None
    rule: OutcomeRuleSpec | None = None
    horizons: Annotated[list[PositiveDuration], BeforeValidator(_listed), Field(min_length=1, max_length=20)]
    label_lag: Duration
    recurs_after: PositiveDuration | None = None
    censored_by: Name | None = None
    alert: AlertSpec | None = None
    readout: Text = "exact"  # one of those in predictors/registry.py
    weights: WeightingSpec = WeightingSpec()

    @property
    def variables(self) -> list[str]:
        return [self.variable] if self.variable else sorted(self.rule.variables if self.rule else ())


class RequirementSpec(StrictSection):
    any_of: Names
    within: PositiveDuration | None = None


class HoldSpec(StrictSection):
    observed_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    expected_onsets: Positive = 30.0
    late_share: Annotated[float, Field(gt=0, le=1)] = 0.25


class LearningSpec(StrictSection):
    revise_every: PositiveDuration = DAY
    from_slice: Annotated[int, Field(ge=0)] = 0
    inherit: Annotated[float, Field(gt=0, le=1)] = 0.3
    half_life: PositiveDuration | None = None
    hold: HoldSpec = HoldSpec()


class SubgroupSpec(StrictSection):
    node: Name
    states: Annotated[list[Text], BeforeValidator(_listed), Field(min_length=1)]


class FeedMonitoringSpec(StrictSection):
    expected: Positive = 20.0
    delay: Duration = 2 * HOUR
    ignore: Annotated[list[Name], BeforeValidator(_listed)] = []


class MonitoringSpec(StrictSection):
    window: Annotated[int, Field(ge=100, le=200_000)] = 20_000
    subgroups: Annotated[dict[Name, SubgroupSpec], Field(max_length=20)] = {}
    feeds: FeedMonitoringSpec = FeedMonitoringSpec()


class RelearningSpec(StrictSection):
    method: StructureMethodName = "bic"
    approval: Literal["person", "automatic"] = "person"
    episodes: Annotated[int, Field(ge=100, le=100_000)] = 3000
    looks: Annotated[list[Annotated[int, Field(ge=100, le=100_000)]], Field(min_length=1, max_length=4)] = [
        500,
        1000,
        2000,
        4000,
    ]
    tiers: list[Names] = []
    within_tiers: bool = True
    required: list[ArcSpec] = []
    forbidden: list[ArcSpec] = []
    most_parents: Annotated[int, Field(ge=1, le=20)] = 3


class EventColumnSpec(StrictSection):
    """A column that says whether something happened, as "status" or "status=2", and the one that says when."""

    test: Text = Field(alias="if")
    at: Text | None = None
    otherwise: Texts = []  # the values that mean that it did not happen; by default, every other known value

    @property
    def column(self) -> str:
        return self.test.partition("=")[0].strip()

    @property
    def value(self) -> str | None:
        return self.test.partition("=")[2].strip() or None


class CohortTableSpec(StrictSection):
    """How a cohort's table is headed. A column of lengths has its unit in brackets."""

    patient: Texts = []
    columns: dict[Name, Texts] = {}
    values: dict[Name, dict[Text, Text | None]] = {}
    events: dict[Name, Annotated[list[EventColumnSpec], BeforeValidator(_listed)]] = {}
    follow_up: Texts = []
    followed: PositiveDuration | None = None
    visit: Texts = []
    only: dict[Text, Text] = {}
    ignore: Texts = []


class ModelSpec(StrictSection):
    name: Name
    title: str = ""
    step: PositiveDuration | None = None
    variables: Annotated[dict[Name, VariableSpec], Field(max_length=1000)]
    episode: EpisodeSpec
    nodes: Annotated[dict[Name, NodeSpec], Field(min_length=1, max_length=1000)]
    hidden: Annotated[dict[Name, HiddenNodeSpec], Field(max_length=100)] = {}
    outcomes: Annotated[dict[Name, OutcomeSpec], Field(min_length=1, max_length=20)]
    arcs: list[ArcSpec]
    causal: bool = False  # whether the arcs are causes, so that setting a treatment gives its effect
    priors: dict[Name, PriorSpec] = {}
    requires: list[RequirementSpec] = []
    learning: LearningSpec = LearningSpec()
    monitoring: MonitoringSpec = MonitoringSpec()
    relearning: RelearningSpec = RelearningSpec()
    table: CohortTableSpec = CohortTableSpec()

    @model_validator(mode="after")
    def _requires_a_measurement(self) -> Self:
        """Give a model that states no requirement the least one: that something about the patient was measured.

        Where the state changes slowly, a prior that the author has stated for each outcome is grounds enough.
        """
        changes_quickly = self.step is not None and self.step <= DAY
        has_stated_priors = all(name in self.priors and self.priors[name].rows for name in self.outcomes)
        read = dict.fromkeys(name for node in self.nodes.values() for name in node.variables)
        measured = [name for name in read if name in self.variables and self.variables[name].is_measurement]
        if measured and not self.requires and (changes_quickly or not has_stated_priors):
            longest_horizon = max(max(outcome.horizons) for outcome in self.outcomes.values())
            within = max(longest_horizon, DAY) if changes_quickly else None
            self.requires.append(RequirementSpec.model_construct(any_of=measured, within=within))
        return self

    @property
    def tracked_nodes(self) -> set[str]:
        """The observed children of hidden nodes."""
        return {child for arc in self.arcs if arc.parent in self.hidden for child in arc.children} & self.nodes.keys()

    def has_soft_evidence(self, node_name: str) -> bool:
        """Return whether an observed node takes its state from a classifier's probabilities."""
        variable = self.nodes[node_name].last
        return bool(variable and self.variables[variable].prevalence)

    def starts_period(self, fact_name: str) -> bool:
        """Return whether facts of this name begin a stay or a trip."""
        is_stay = fact_name in self.variables and self.variables[fact_name].is_stay
        return is_stay or fact_name.endswith(trip_fact_name(""))

    @property
    def label_variables(self) -> set[str]:
        """The variables that record an outcome, and are not findings too."""
        ruled = {name for own in self.outcomes.values() for name in own.variables if self.variables[name].is_occurrence}
        read = {name for node in self.nodes.values() for name in node.variables}
        return (ruled - read) | {own.variable for own in self.outcomes.values() if own.variable}
