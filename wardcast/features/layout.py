"""The numbers that a model file's names stand for in arrays."""

import numpy as np

from wardcast.records.facts import end_fact_name, recovery_fact_name, trip_fact_name
from wardcast.spec.schema import ModelSpec
from wardcast.spec.validation import MAX_SLICES

_VALUES = ("last", "new")


class Layout:
    """Variable numbers, and the time grid of an episode."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        variables, episode = spec.variables, spec.episode
        trips = [
            kind(name) for name, v in variables.items() if v.is_stay for kind in (trip_fact_name, recovery_fact_name)
        ]
        names = [*variables, *map(end_fact_name, variables), *trips, *map(end_fact_name, trips)]
        self.variable_numbers = {name: i for i, name in enumerate(names)}
        shaping = {episode.starts, episode.ends, *(outcome.variable for outcome in spec.outcomes.values())}
        ends = [True] * (len(names) - len(variables))  # trips are treated as ends are

        self.is_marker = np.array([not v.is_measurement or n in shaping for n, v in variables.items()] + ends)
        """Facts that are few and shape episodes, so a chart never forgets them."""
        self.is_measurement = np.array([v.is_measurement for v in variables.values()] + [False] * len(ends))
        self.is_sign_of_life = np.array([True] * len(variables) + [False] * len(ends))
        """Facts that are signs of life. The end of a stay is none."""
        tested = {name for outcome in spec.outcomes.values() for name in outcome.variables}
        self.is_kept_forever = self.is_marker | [name in tested for name in self.variable_numbers]
        """Marks, and the facts that an outcome's rule reads."""
        self.ignores_lookback = np.array([v.resource in ("Patient", "Condition") for v in variables.values()] + ends)
        """Facts that count however long before the episode they came."""
        self.uses_median = np.array([v.is_number and v.per_slice == "median" for v in variables.values()] + ends)

        self.birth_date_variables = [
            self.variable_numbers[name] for name, v in variables.items() if v.element == "birthDate"
        ]
        self.death_variables = {self.variable_numbers[name] for name, v in variables.items() if v.element == "deceased"}

        used = {name for node in spec.nodes.values() for name in node.variables}
        self.watched_variables = sorted(name for name in used if variables[name].is_measurement)
        """The variables whose feeds are watched. Each has a bit in a slice's `measured`."""
        values = {
            node.variables[0]: i for i, node in reversed([*enumerate(spec.nodes.values())]) if node.kind in _VALUES
        }
        self.watched_nodes = np.array([values.get(name, -1) for name in self.watched_variables], np.int64)
        """For each, the first node that gives its value, or -1."""

        self.longest_horizon = max(outcome.horizons[-1] for outcome in spec.outcomes.values())
        # A static model is one step as long as its last horizon, so only slice 0 ever closes at risk.
        self.step = spec.step or self.longest_horizon
        self.longest_episode = (episode.longest or MAX_SLICES * self.step) if spec.step else self.step
        self.longest_window = max(node.over or 0 for node in spec.nodes.values())
        self.time_resolution = spec.step or min(outcome.horizons[0] for outcome in spec.outcomes.values())
