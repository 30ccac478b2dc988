"""The shape of a model file's `outcomes`: what to predict. `schema.py` explains the words."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, StringConstraints, model_validator

from wardcast.records.horizons import parse_horizon
from wardcast.records.times import DAY, HOUR
from wardcast.spec.fields import (
    Duration,
    Name,
    Names,
    Positive,
    PositiveDuration,
    StrictSection,
    Text,
    Texts,
    as_list,
)

Horizon = Annotated[int, BeforeValidator(parse_horizon), Field(gt=0)]


class WeightPriorSpec(StrictSection):
    """The normal prior on a finding's weight in the `weighted` read-out."""

    centre: float = 0.2  # its mean
    ridge: Positive = 300.0  # its precision


class ContextSpec(StrictSection):
    """A situation, such as being on oxygen, that changes what every finding means to the `weighted` read-out.

    It is some of a node's states: those named, or those on one side of a cut. The search for interactions starts there.
    """

    node: Name
    states: Texts = []
    at_most: float | None = None
    above: float | None = None

    @model_validator(mode="after")
    def _check_one_test(self) -> Self:
        if bool(self.states) + (self.at_most is not None) + (self.above is not None) != 1:
            raise ValueError("A context needs exactly one of: states, at_most, above.")
        return self

    @property
    def bound(self) -> float:
        """The cut that `at_most` or `above` gives."""
        return self.at_most or self.above or 0.0


class WeightingSpec(WeightPriorSpec):
    """The settings of the `weighted` read-out. Its own `centre` and `ridge` serve each node that `nodes` leaves out."""

    pooling: Positive = 400.0  # pseudo-counts for each row of onsets, in tables with no stated prior
    daily_drift: Annotated[float, Field(ge=0)] = 0.01  # the standard deviation of a day's change in the intercept
    nodes: dict[Name, WeightPriorSpec] = {}
    contexts: Annotated[dict[Name, ContextSpec], Field(max_length=50)] = {}
    most_tables: Annotated[int, Field(ge=0, le=2000)] = 400  # how many interaction tables the search may find


class GroupsSpec(StrictSection):
    """Groups of patients, such as types of cancer, that each have their own hazard and are judged apart.

    Each number is the prior standard deviation, in log odds, of a group's weight about the one that all groups share.
    """

    by: Name  # the node whose states are the groups
    intercept_sd: Positive = 1.0  # of an average patient's first hazard
    baseline_sd: Positive = 0.3  # of a step between the states of the `elapsed` parent
    effect_sd: Positive = 0.2  # of one step up a parent's states, or of one standard deviation of a continuous parent


class OutcomeRuleSpec(StrictSection):
    """A test of one variable or score, or a combination of such tests, that defines an outcome's onset."""

    variable: Name | None = None
    score: Name | None = None
    state: Text | None = None
    at_least: float | None = None
    at_most: float | None = None
    above: float | None = None
    below: float | None = None
    rise: Positive | None = None  # from the lowest earlier value `within` the window
    fall: Positive | None = None  # from the highest
    times: Positive | None = None  # a multiple of the lowest or, if below 1, of the highest
    any: Annotated[list["OutcomeRuleSpec"], Field(max_length=50)] = []
    all: Annotated[list["OutcomeRuleSpec"], Field(max_length=50)] = []
    within: PositiveDuration | None = None
    ordered: bool = False  # whether the parts of `all` must be met in order
    at: Literal["first", "last"] = "last"  # which part of `all` dates the onset
    # Another rule that must be met too, from its `before` until its `after` around a time at which this one is.
    near: "OutcomeRuleSpec | None" = Field(default=None, alias="with")
    before: Duration = 0
    after: Duration = 0

    @property
    def tested_name(self) -> str | None:
        """The variable or score that it tests, unless it combines other rules."""
        return self.variable or self.score

    @property
    def names(self) -> set[str]:
        """The variables and scores that it tests, at any depth."""
        parts = [*self.any, *self.all, *([self.near] if self.near else [])]
        return {name for part in parts for name in part.names} | ({self.tested_name} if self.tested_name else set())

    @property
    def max_backdating(self) -> int:
        """The most, in ms, by which `at: first` or `with` can date an onset before the last fact that it needs."""
        at_this_level = (self.within or 0) if self.at == "first" else 0
        without_near = at_this_level + max((part.max_backdating for part in self.any + self.all), default=0)
        return max(without_near, self.near.after + self.near.max_backdating) if self.near else without_near


class LabelSourceSpec(StrictSection):
    """One way to learn of an outcome's onsets: a record of them, a rule, or how the episode ends."""

    variable: Name | None = None
    state: Text | None = None  # for an Observation, the category that is the outcome
    rule: OutcomeRuleSpec | None = None
    # The places of `episode.outside`, or the death that `episode.ends`, to leave for any of which is the outcome.
    exits_to: Annotated[list[Name], BeforeValidator(as_list)] = []
    label_lag: Duration  # how long after an onset all that shows it is sure to have arrived

    @property
    def names(self) -> list[str]:
        """What shows an onset: its own variable, the variables and scores that its rule tests, or its exits."""
        return [self.variable] if self.variable else sorted(self.rule.names if self.rule else self.exits_to)


class PreferredLabelsSpec(LabelSourceSpec):
    """A source of labels that takes the place of an outcome's own, where the feed has all that it `needs`."""

    display: Annotated[Text, StringConstraints(max_length=100)] | None = None
    needs: Names


class AlertSpec(StrictSection):
    """When a risk of an outcome raises an alert, and when that clears."""

    horizon: Horizon | None = None  # by default, the outcome's first
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    budget: Positive | None = None  # alerts per 100 patient-days
    clear_below: Annotated[float, Field(gt=0, le=1)] = 0.8  # as a share of the threshold
    quiet: Duration = 8 * HOUR  # the least time between a patient's alerts
    window: PositiveDuration | None = None  # how soon an onset must follow for an alert to count; by default, `horizon`


class DischargeSpec(StrictSection):
    """What the horizon `discharge` means, and how an outcome that has it is learned."""

    stay: Name = Field(alias="from")  # the stay whose end is the discharge
    # How long a slice waits for its label, however soon the stay ends. Otherwise short stays would be learned first.
    wait: PositiveDuration = 42 * DAY
    # The slices of this much of an episode weigh one patient between them. Later ones weigh less and less.
    taper_after: PositiveDuration = 48 * HOUR


class OutcomeSpec(LabelSourceSpec):
    """An event to predict: what marks its onset, how far ahead to forecast it, and with which read-out.

    Its `variable`, `state`, `rule` and `label_lag` are those of the source of labels in use: see `with_source`.
    """

    display: Annotated[Text, StringConstraints(max_length=100)] | None = None  # its name, as a clinician says it
    preferred_labels: Annotated[dict[Name, PreferredLabelsSpec], Field(max_length=10)] = {}  # the best first
    horizons: Annotated[list[Horizon], BeforeValidator(as_list), Field(min_length=1, max_length=20)]
    discharge: DischargeSpec | None = None  # only with the horizon of that name
    recurs_after: PositiveDuration | None = None  # how long an onset leaves a patient not at risk; by default, for ever
    censored_by: Name | None = None  # a treatment that may prevent it, after which nothing is learned
    alert: AlertSpec | None = None
    readout: Text = "exact"  # one of those in predictors/registry.py
    weights: WeightingSpec = WeightingSpec()  # only for the `weighted` read-out
    groups: GroupsSpec | None = None  # only for the `hazard` read-out, as is the next
    fall_back: bool = True  # whether a group is given its own rate until the model has beaten chance in it
    # Set while a preferred source is in use: its name, and the outcome as the file states it.
    _preferred_name: str | None = PrivateAttr(default=None)
    _stated: "OutcomeSpec | None" = PrivateAttr(default=None)

    @property
    def stated(self) -> "OutcomeSpec":
        """The outcome as the model file states it, with its own source of labels."""
        return self._stated or self

    @property
    def source_name(self) -> str:
        """The name of the source of labels in use. The outcome's own goes by its variable, "rule" or "exits"."""
        return self._preferred_name or self.variable or ("exits" if self.exits_to else "rule")

    @property
    def label_sources(self) -> dict[str, LabelSourceSpec]:
        """Every source of labels by its name: the best first, and the outcome's own last."""
        return {**self.preferred_labels, self.stated.source_name: self.stated}

    @property
    def better_source_names(self) -> list[str]:
        """The names of the sources that rank above the one in use, the best first."""
        names = list(self.label_sources)
        return names[: names.index(self.source_name)]

    @property
    def record_variables(self) -> set[str]:
        """The variables whose facts record its onsets, under any source. They are read alike whichever is in use."""
        return {
            source.variable for source in (self._stated or self, *self.preferred_labels.values()) if source.variable
        }

    def with_source(self, name: str | None) -> "OutcomeSpec":
        """Return the outcome as labelled by the preferred source of this name or, if it has none, by its own."""
        source = self.preferred_labels.get(name or "")
        if source is None:
            return self.stated
        outcome = self.stated.model_copy(update={key: getattr(source, key) for key in LabelSourceSpec.model_fields})
        outcome._preferred_name = name
        outcome._stated = self.stated
        return outcome

    @property
    def timed_horizons(self) -> list[int]:
        """The horizons, for whatever needs a length of time. `taper_after` stands in for `discharge`."""
        return [self.discharge.taper_after] if self.discharge else self.horizons

    def find_wait(self, horizon: int) -> int:
        """Return how long after a slice's end, in ms, its label at a horizon is due, leaving the label lag aside."""
        return self.discharge.wait if self.discharge else horizon

    @property
    def names_used(self) -> set[str]:
        """Every variable and score that it names, under any of its sources of labels."""
        names = {*self.stated.names, *([self.censored_by] if self.censored_by else [])}
        if self.discharge:
            names.add(self.discharge.stay)
        return names.union(*([*source.names, *source.needs] for source in self.preferred_labels.values()))
