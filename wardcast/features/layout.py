"""What a model file says of its variables and its time grid, as the numbers and masks that array code needs.

A patient's facts are held in a float array, where a variable is a number. For n variables, numbers 0 to n - 1 are the
model file's own, in its order, and n to 2n - 1 are the facts that end them, such as a discharge. Then come the trips
of each stay, such as a visit to the scanner, and the ends of those. Last come the doses that have yet to be divided
by a weight.

A *fact* is one timed value, an *episode* is a period at risk, a *slice* is one time step of it, and a *node* is one
feature. A *static* model has no time step, and predicts from the episode's start.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.features.scores.programs import ScorePrograms
from wardcast.features.series.single_readings import ReadingSummariser
from wardcast.features.series.summaries import find_series_rules
from wardcast.records.facts import end_fact_name, recovery_fact_name, trip_fact_name, whole_body_fact_name
from wardcast.spec.checks import MAX_SLICES
from wardcast.spec.schema import ModelSpec, NodeSpec
from wardcast.spec.scores import Lookbacks, find_rule_lookbacks, has_readings, merge_lookbacks


class Layout:
    """A model's variable numbers, with a mask over them for each trait, and the lengths of its time grid in ms.

    Attributes:
        variable_numbers: The number of each fact name.
        is_marker: Whether its facts are markers: the few that shape episodes, such as admissions and diagnoses.
        is_measurement: Whether its facts are Observations' values.
        is_sign_of_life: Whether its facts show that data about the patient still flows. Ends and trips do not.
        node_scores: The score of each node that is one, in the nodes' order.
        score_lookbacks: How long before a slice's end its facts can bear on a node's score. -inf if none reads it.
        rule_lookbacks: How long before an onset its facts can bear on an outcome's rule. -inf if none reads it.
        is_read_by_episodes: Whether it is a marker, or an outcome's rule reads it.
        rules: The rule of each outcome that has one, by the outcome's name.
        rule_series: The variables, and the scores with readings, that those test.
        score_programs: The scores' formulas, compiled.
        episode_lookbacks: How long before the episode its facts can come and still count. It may be infinity.
        uses_median: Whether its dense readings are smoothed by their median.
        series_rules: How the dense readings of each numeric measurement are summarised, by its name.
        reading_summariser: Applies those rules to readings that were sent one at a time.
        birth_date_variables: The numbers of the variables that give a birth date.
        death_variables: The numbers of the variables that record a death.
        nodes_by_variable: By its name, the nodes that read it, each with its number.
        watched_variables: The names of those whose feeds are checked for outages. Each has a bit in `Slice.measured`.
        watched_nodes: For each of those, the number of the first node that gives its plain value, or -1.
        replaced_outcomes: By number and as stated, each outcome whose own record a preferred source has replaced.
        step: The length of a slice.
        longest_horizon: The furthest that any outcome is forecast, among its `timed_horizons`.
        longest_episode: The length at which an episode is cut off.
        longest_lag: How far back a `previous` node can read another's finding.
        longest_window: The longest window of any node, plus that lag.
        longest_backdating: The furthest that an outcome's rule dates an onset before a fact that it needs.
        time_resolution: The step or, in a static model, the shortest horizon.

    """

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        variables = spec.variables
        self.variable_numbers = {name: number for number, name in enumerate(_list_fact_names(spec))}

        variable_of_fact = {
            name: name for name in variables
        }  # for the facts that hold values, and are no ends or trips
        variable_of_fact |= {whole_body_fact_name(name): name for name in variables}

        def build_mask(for_variables: list[bool], *, for_ends_and_trips: bool) -> Mask:
            by_name: dict[str | None, bool] = dict(zip(variables, for_variables, strict=True))
            return np.array(
                [by_name.get(variable_of_fact.get(name), for_ends_and_trips) for name in self.variable_numbers]
            )

        def spread_lookbacks(several: Iterable[Lookbacks]) -> Floats:
            longest = merge_lookbacks(several)
            return np.array(
                [longest.get(variable_of_fact.get(name, ""), -np.inf) for name in self.variable_numbers], np.float64
            )

        outcomes = spec.outcomes.values()
        shapes_episodes = set(spec.episode.variables).union(*(outcome.record_variables for outcome in outcomes))
        self.is_marker = build_mask(
            [
                not (variable.is_measurement or variable.reads) or name in shapes_episodes
                for name, variable in variables.items()
            ],
            for_ends_and_trips=True,
        )
        self.is_measurement = build_mask(
            [variable.is_measurement for variable in variables.values()], for_ends_and_trips=False
        )
        self.is_sign_of_life = build_mask([True] * len(variables), for_ends_and_trips=False)
        self.rules = {name: outcome.rule for name, outcome in spec.outcomes.items() if outcome.rule}
        rules = self.rules.values()
        tested_names = sorted({name for rule in rules for name in rule.names})
        self.rule_series = tuple(name for name in tested_names if has_readings(name, spec.scores))
        self.node_scores = tuple(node.score for node in spec.nodes.values() if node.score)
        self.score_lookbacks = spread_lookbacks(spec.lookbacks[name] for name in self.node_scores)
        self.rule_lookbacks = spread_lookbacks(find_rule_lookbacks(rule, spec.lookbacks) for rule in rules)
        self.is_read_by_episodes = self.is_marker | (self.rule_lookbacks >= 0)
        self.score_programs = ScorePrograms(spec, self.variable_numbers)
        self.longest_backdating = max((rule.max_backdating for rule in rules), default=0)
        ignores_lookback = build_mask(
            [variable.resource in ("Patient", "Condition") for variable in variables.values()], for_ends_and_trips=True
        )
        self.episode_lookbacks = np.where(ignores_lookback, np.inf, spec.episode.lookback)
        self.uses_median = build_mask(
            [
                variable.is_number and variable.per_slice == "median" and not variable.reads
                for variable in variables.values()
            ],
            for_ends_and_trips=True,
        )

        self.series_rules = find_series_rules(spec)
        self.reading_summariser = ReadingSummariser(list(self.variable_numbers), self.series_rules)

        elements = [variable.element for variable in variables.values()]
        self.birth_date_variables = [number for number, element in enumerate(elements) if element == "birthDate"]
        self.death_variables = {number for number, element in enumerate(elements) if element == "deceased"}

        self.nodes_by_variable: dict[str, list[tuple[int, NodeSpec]]] = {}
        for number, node in enumerate(spec.nodes.values()):
            for name in node.variables:
                self.nodes_by_variable.setdefault(name, []).append((number, node))
        self.watched_variables = sorted(name for name in self.nodes_by_variable if variables[name].is_measurement)
        value_nodes = _find_value_nodes(spec)
        self.watched_nodes = np.array([value_nodes.get(name, -1) for name in self.watched_variables], np.int64)

        self.replaced_outcomes = {
            number: outcome.stated
            for number, outcome in enumerate(outcomes)
            if outcome.stated is not outcome and outcome.stated.variable
        }
        self.longest_horizon = max(outcome.timed_horizons[-1] for outcome in outcomes)
        # A static model is one step as long as its last horizon, so only slice 0 ever closes at risk.
        self.step = spec.step or self.longest_horizon
        self.longest_episode = (spec.episode.longest or MAX_SLICES * self.step) if spec.step else self.step
        self.longest_lag = spec.slices_looked_back * self.step
        self.longest_window = max(node.over or 0 for node in spec.nodes.values()) + self.longest_lag
        self.time_resolution = spec.step or min(outcome.horizons[0] for outcome in outcomes)

    @cached_property
    def slice_lookbacks(self) -> Floats:
        """How long before a slice's end each variable's facts can bear on its windows. It is infinity for a marker."""
        for_statistics = self.longest_window - self.longest_lag + self.step
        return np.where(self.is_marker, np.inf, np.maximum(self.score_lookbacks, for_statistics))

    @cached_property
    def dense_lookbacks(self) -> Floats:
        """How long before a slice's end every reading of each variable can bear on it.

        Further back, only the last few of each slice can. It is infinity for a variable that cannot be a dense series.
        """
        is_read_in_full = self.score_programs.compile(self.node_scores).find_variables_read_in_full()
        dense_names = {name for name, rule in self.series_rules.items() if rule.period <= self.step}
        may_be_dense = np.array([name in dense_names for name in self.variable_numbers]) & ~self.is_marker
        return np.where(may_be_dense, np.where(is_read_in_full, self.score_lookbacks, -np.inf), np.inf)


def _list_fact_names(spec: ModelSpec) -> list[str]:
    """Return every name that a fact can have under a model, in the order of their numbers."""
    trips = []
    for name, variable in spec.variables.items():
        if variable.is_stay:
            trips += [trip_fact_name(name), recovery_fact_name(name)]
    whole_body = [whole_body_fact_name(name) for name, variable in spec.variables.items() if variable.per_kg]
    return [*spec.variables, *map(end_fact_name, spec.variables), *trips, *map(end_fact_name, trips), *whole_body]


def _find_value_nodes(spec: ModelSpec) -> dict[str, int]:
    """Return the number of the first `last` or `new` node of each variable that has one."""
    value_nodes: dict[str, int] = {}
    for number, node in enumerate(spec.nodes.values()):
        if node.kind in ("last", "new"):
            value_nodes.setdefault(node.variables[0], number)
    return value_nodes
