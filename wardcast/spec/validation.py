"""Finds the mistakes in a model file that its shape alone does not show, such as a name that refers to nothing.

`loading.py` runs these checks once the file fits `schema.py`. Each yields all the errors that it finds, so that the
author sees them together. Mistakes that show only once the networks are built raise a `SpecError` where that is done.

`schema.py` explains each key. In short, a *fact* is one value of a variable, an *episode* is a patient's period at
risk, a *slice* is one time step of it, *cuts* are a node's bin edges, and an *onset* is when an outcome began.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from wardcast.arrays import MAX_STATES
from wardcast.errors import WardcastError, suggest_choice
from wardcast.records.times import format_duration
from wardcast.spec.clinical import find_clinical_cuts
from wardcast.spec.clinical_validation import find_clinical_mistakes
from wardcast.spec.schema import (
    WINDOWED_NODE_KINDS,
    ModelSpec,
    NodeSpec,
    OutcomeRuleSpec,
    OutcomeSpec,
    Percentiles,
    VariableSpec,
)

MAX_SLICES = 10_000
"""The most slices in an episode, a window or a horizon."""
_MAX_CUTS = MAX_STATES - 2
"""There is one more state than cuts, and there may be another for a missing value."""
_MAX_RULE_DEPTH = 8

_ELEMENTS_BY_RESOURCE = {"Patient": ("gender", "birthDate", "deceased"), "Encounter": ("class", "type", "serviceType")}
_NUMBER_MEANING_KEYS = {"normal", "worse", "least_effects"}
_RULE_CHANGE_KEYS = {"rise", "fall", "times"}
_RULE_NUMBER_KEYS = {"at_least", "at_most", "above", "below"} | _RULE_CHANGE_KEYS
_TIME_UNIT_SUFFIX = re.compile(r"\((h|d|w|mo|y)[a-z]*\)$")

KeyPath = tuple[str | int, ...]
"""The keys and list positions that lead to a place in a YAML file, such as `("arcs", 2, "to")`."""


class SpecError(WardcastError):
    """A mistake in a model file or a site file, with the keys that lead to it."""

    def __init__(self, key_path: KeyPath, message: str) -> None:
        super().__init__(message)
        self.key_path = key_path


SpecErrors = Iterator[SpecError]


def find_spec_errors(spec: ModelSpec) -> SpecErrors:
    """Yield every mistake that can be found in a model file without building its networks."""
    yield from _check_variables(spec)
    for name, node in spec.nodes.items():
        yield from _check_node(spec, ("nodes", name), node)
    yield from (SpecError(path, message) for path, message in find_clinical_mistakes(spec))
    yield from _check_episode(spec)
    for name, outcome in spec.outcomes.items():
        yield from _check_outcome(spec, ("outcomes", name), outcome)
    yield from _check_graph(spec)
    yield from _check_priors(spec)
    yield from _check_monitoring(spec)
    yield from _check_relearning(spec)
    yield from _check_cohort_table(spec)


# Checks that several sections share


def _check_exists(path: KeyPath, name: str, noun: str, choices: Collection[str]) -> SpecErrors:
    """Yield an error, with the nearest choice as a suggestion, unless `name` is among the `choices`."""
    if name not in choices:
        yield SpecError(path, f'There is no {noun} "{name}". {suggest_choice(name, choices)}')


def _check_timed_variable(spec: ModelSpec, path: KeyPath, name: str) -> SpecErrors:
    """Yield an error unless `name` is a variable whose facts have a time, as a sex or a birth date has not."""
    timed = [candidate for candidate, variable in spec.variables.items() if variable.is_timed]
    return _check_exists(path, name, "variable with a time called", timed)


def _check_whole_steps(spec: ModelSpec, path: KeyPath, duration: int | None) -> SpecErrors:
    if spec.step and duration and (duration % spec.step or duration > MAX_SLICES * spec.step):
        step = format_duration(spec.step)
        yield SpecError(path, f"Use a whole number of steps of {step}, and at most {MAX_SLICES:,}.")


def _is_rising(numbers: Sequence[float]) -> bool:
    return all(earlier < later for earlier, later in pairwise(numbers))


# variables


def _check_variables(spec: ModelSpec) -> SpecErrors:
    """Check each variable, and that no two have the same code."""
    variables_by_code: dict[object, str] = {}
    for name, variable in spec.variables.items():
        yield from _check_variable(("variables", name), variable)
        for position, code in enumerate(variable.codes):
            key = variable.resource, variable.element, code.code, code.category
            first_name = variables_by_code.setdefault(key, name)
            if first_name != name:
                message = f"{first_name} has this code too. Bind a code to one variable."
                yield SpecError(("variables", name, "codes", position), message)


def _list_variable_keys(variable: VariableSpec) -> tuple[set[str], set[str]]:
    """Return the keys that a variable of this kind needs, and those it may have beside `resource` and `display`."""
    if variable.element == "birthDate" and variable.resource == "Patient":
        return {"element"}, _NUMBER_MEANING_KEYS  # they are those of the age
    if variable.resource == "Patient":
        return {"element", "categories"} if variable.element == "gender" else {"element"}, set()
    if variable.is_number:
        return {"codes", "unit", "range"}, {"treatment", "units", "per_slice", *_NUMBER_MEANING_KEYS}
    if variable.is_measurement:
        return {"codes", "categories"}, {"treatment", "prevalence", "worse"}
    if variable.is_stay:
        return {"element", "codes"}, {"treatment", "locations", "trips", "recovery", "nested"}
    if variable.resource == "Encounter":
        return {"element", "categories"}, {"treatment", "worse"}
    if variable.resource == "Observation":
        return {"codes"}, {"treatment", "occurrence", "worse"}
    return {"codes"}, {"treatment", "worse"}


def _check_variable(path: KeyPath, variable: VariableSpec) -> SpecErrors:
    resource = variable.resource
    required_keys, optional_keys = _list_variable_keys(variable)
    for key in sorted(required_keys):
        if getattr(variable, key) in (None, [], {}):
            yield SpecError(path, f'This {resource} variable needs "{key}". Add it.')
    if variable.prevalence and variable.prevalence.keys() != variable.categories.keys():
        yield SpecError((*path, "prevalence"), "Give each category's share in the classifier's training data.")
    for key in sorted(variable.model_fields_set - {"resource", "display"} - required_keys - optional_keys):
        yield SpecError((*path, key), f"This does not apply to this {resource} variable. Remove it.")
    if variable.element and "element" in required_keys:
        elements = _ELEMENTS_BY_RESOURCE[resource]
        yield from _check_exists((*path, "element"), variable.element, f"{resource} element", elements)
    if variable.range and not _is_rising(variable.range):
        yield SpecError((*path, "range"), "Give the lowest plausible value first, then a higher one.")
    if len(variable.categories) >= MAX_STATES:
        yield SpecError((*path, "categories"), f"Use fewer than {MAX_STATES} categories.")


# nodes


def _check_node(spec: ModelSpec, path: KeyPath, node: NodeSpec) -> SpecErrors:
    kind = node.kind
    for name in node.variables:
        variable = spec.variables.get(name)
        if variable is None:
            yield from _check_exists((*path, kind), name, "variable", spec.variables)
            return
        if variable.prevalence and (kind == "new" or (kind == "last" and node.missing == "state")):
            yield SpecError(path, f'A classifier reports on {name}. Use "last", and no state for missing.')
        if needed := _describe_needed_variable(kind, variable):
            yield SpecError((*path, kind), f'"{kind}" needs {needed}, which {name} is not.')

    if (kind in WINDOWED_NODE_KINDS) != (node.over is not None):
        yield SpecError(path, f'{", ".join(WINDOWED_NODE_KINDS)} need a window such as "over: 6h"; others take none.')
    if not spec.step and kind in (*WINDOWED_NODE_KINDS, "since", "change", "elapsed"):
        yield SpecError((*path, kind), f'"{kind}" needs slices. Give the model a "step".')
    yield from _check_whole_steps(spec, (*path, "over"), node.over)
    yield from _check_cuts_and_states(spec, path, node)


def _describe_needed_variable(kind: str, variable: VariableSpec) -> str | None:
    """Return what sort of variable a kind of node needs, or None if this variable is of that sort."""
    if kind == "age":
        return None if variable.element == "birthDate" else "a Patient's birthDate"
    if kind == "hours_before":
        return None if variable.is_stay else "an Encounter"
    if kind in ("last", "new"):
        return None if variable.is_number or variable.categories else "a number or categories"
    if kind in ("has", "since", "count"):
        return None if variable.is_timed else "a variable with a time"
    return None if variable.is_number else "a numeric Observation"


def _check_cuts_and_states(spec: ModelSpec, path: KeyPath, node: NodeSpec) -> SpecErrors:
    reads_categories = node.kind in ("last", "new") and bool(spec.variables[node.variables[0]].categories)
    is_categorical = reads_categories or node.kind == "has"
    if is_categorical and (node.cuts is not None or node.states):
        yield SpecError(path, 'This node\'s states are already named. Remove "cuts" and "states".')
    elif not is_categorical and not node.cuts:
        yield SpecError(path, 'A numeric node needs "cuts": a list, or {percentiles: [25, 50, 75]}.')

    cuts = node.cuts.percentiles if isinstance(node.cuts, Percentiles) else node.cuts or []
    fixed_cuts = find_clinical_cuts(spec, str(path[-1])) if isinstance(node.cuts, Percentiles) else ()
    if not _is_rising(cuts) or len(cuts) + len(fixed_cuts) > _MAX_CUTS:
        yield SpecError((*path, "cuts"), f"List up to {_MAX_CUTS} cuts, each above the one before.")
    if node.states and not is_categorical:
        distinct_names = set(node.states) - {"missing"}
        if not isinstance(node.cuts, list) or not len(distinct_names) == len(node.states) == len(cuts) + 1:
            message = 'Name one more state than there are fixed cuts, each differently, and none "missing".'
            yield SpecError((*path, "states"), message)


# episode and requires


def _check_episode(spec: ModelSpec) -> SpecErrors:
    episode = spec.episode
    yield from _check_timed_variable(spec, ("episode", "starts"), episode.starts)
    if episode.ends:
        yield from _check_timed_variable(spec, ("episode", "ends"), episode.ends)
    yield from _check_whole_steps(spec, ("episode", "longest"), episode.longest)
    if episode.competing and len(spec.outcomes) < 2:
        yield SpecError(("episode", "competing"), "Give each event that competes an outcome.")
    for position, rule in enumerate(episode.eligible):
        path = ("episode", "eligible", position)
        yield from _check_exists((*path, "node"), rule.node, "node", spec.nodes)
        has_states = rule.states is not None
        has_limits = rule.at_least is not None or rule.at_most is not None
        if has_states == has_limits:
            yield SpecError(path, 'Give either "states", or limits with "at_least" and "at_most".')
    for position, requirement in enumerate(spec.requires):
        for index, name in enumerate(requirement.any_of):
            yield from _check_exists(("requires", position, "any_of", index), name, "variable", spec.variables)


# outcomes


def _check_outcome(spec: ModelSpec, path: KeyPath, outcome: OutcomeSpec) -> SpecErrors:
    yield from _check_outcome_definition(spec, path, outcome)
    if not _is_rising(outcome.horizons):
        yield SpecError((*path, "horizons"), "List the horizons from shortest to longest.")
    for position, horizon in enumerate(outcome.horizons):
        yield from _check_whole_steps(spec, (*path, "horizons", position), horizon)
    if any(spec.variables[name].prevalence for name in outcome.variables if name in spec.variables):
        yield SpecError(path, "A classifier's guess cannot be a label. Use a variable with no prevalence.")
    if outcome.censored_by:
        occurrences = [name for name, variable in spec.variables.items() if variable.is_occurrence]
        yield from _check_exists((*path, "censored_by"), outcome.censored_by, "drug or procedure", occurrences)
    if alert := outcome.alert:
        if not (alert.threshold or alert.budget):
            yield SpecError((*path, "alert"), 'Give a "threshold", a "budget", or both.')
        if alert.horizon and alert.horizon not in outcome.horizons:
            horizons = ", ".join(map(format_duration, outcome.horizons))
            yield SpecError((*path, "alert", "horizon"), f"Name one of the outcome's horizons: {horizons}.")
    for node in outcome.weights.nodes:
        yield from _check_exists((*path, "weights", "nodes", node), node, "node", spec.nodes)


def _check_outcome_definition(spec: ModelSpec, path: KeyPath, outcome: OutcomeSpec) -> SpecErrors:
    """Check what marks an onset: a rule, one state of an Observation, or an occurrence such as a Condition."""
    if outcome.rule and not (outcome.variable or outcome.state):
        yield from _check_rule(spec, (*path, "rule"), outcome.rule, depth=1)
        if outcome.label_lag < outcome.rule.max_backdating:
            backdating = format_duration(outcome.rule.max_backdating)
            message = f'"at: first" dates an onset up to {backdating} back. Make the lag at least that.'
            yield SpecError((*path, "label_lag"), message)
        return
    if outcome.rule or not outcome.variable:
        yield SpecError(path, 'Give either "variable" or "rule".')
        return
    variable = spec.variables.get(outcome.variable)
    if variable is None:
        yield from _check_exists((*path, "variable"), outcome.variable, "variable", spec.variables)
    elif variable.resource == "Observation" and variable.categories:
        yield from _check_exists((*path, "state"), outcome.state or "", "state", variable.categories)
    elif not variable.is_occurrence or outcome.state:
        message = 'An outcome is a Condition or other occurrence, one "state" of an Observation, or a "rule".'
        yield SpecError((*path, "variable"), message)


def _check_rule(spec: ModelSpec, path: KeyPath, rule: OutcomeRuleSpec, depth: int) -> SpecErrors:
    """Check an outcome's rule, and each rule that it combines. The outermost has a `depth` of 1."""
    if bool(rule.variable) + bool(rule.any) + bool(rule.all) != 1 or depth > _MAX_RULE_DEPTH:
        yield SpecError(path, f'A rule has one of "variable", "any" and "all", and nests to {_MAX_RULE_DEPTH} levels.')
        return
    given_keys = rule.model_fields_set
    allowed_keys = {"variable", "any", "all"}
    if rule.variable:
        yield from _check_timed_variable(spec, (*path, "variable"), rule.variable)
        variable = spec.variables.get(rule.variable)
        if variable is None:
            return
        if variable.categories:
            allowed_keys.add("state")
            yield from _check_exists((*path, "state"), rule.state or "", "state", variable.categories)
        elif variable.is_number:
            allowed_keys |= _RULE_NUMBER_KEYS
            if not given_keys & _RULE_NUMBER_KEYS:
                yield SpecError(path, f"Give one of: {', '.join(sorted(_RULE_NUMBER_KEYS))}.")

    tests_change = given_keys & allowed_keys & _RULE_CHANGE_KEYS
    if rule.all or tests_change:
        allowed_keys |= {"within", "ordered", "at"} if rule.all else {"within"}
        if not rule.within:
            yield SpecError(path, 'This needs a window, such as "within: 48h".')
    for key in sorted(given_keys - allowed_keys):
        yield SpecError((*path, key), "This does not apply to this rule. Remove it.")
    for key, parts in (("any", rule.any), ("all", rule.all)):
        for position, part in enumerate(parts):
            yield from _check_rule(spec, (*path, key, position), part, depth + 1)


# hidden, arcs and priors


def _check_graph(spec: ModelSpec) -> SpecErrors:
    """Check the hidden nodes, that no two nodes of any kind share a name, and that each arc joins two of them."""
    taken_names = {"all"}  # an arc may run `to: all`
    for section in ("nodes", "hidden", "outcomes"):
        for name in getattr(spec, section):
            if name in taken_names:
                yield SpecError((section, name), f'The name "{name}" is taken. Choose another.')
            taken_names.add(name)
    for name, hidden in spec.hidden.items():
        if not spec.step:
            yield SpecError(("hidden", name), 'A hidden node is tracked over slices. Give the model a "step".')
        if not len(set(hidden.states)) == len(hidden.states) == len(hidden.start) or not sum(hidden.start):
            yield SpecError(("hidden", name), 'Name each state once, and give each a share in "start".')
    node_names = [*spec.nodes, *spec.hidden, *spec.outcomes]
    for position, arc in enumerate(spec.arcs):
        yield from _check_exists(("arcs", position, "from"), arc.parent, "node", node_names)
        for index, child in enumerate(arc.children):
            yield from _check_exists(("arcs", position, "to", index), child, "node", ["all", *node_names])


def _check_priors(spec: ModelSpec) -> SpecErrors:
    for name, prior in spec.priors.items():
        path = ("priors", name)
        yield from _check_exists(path, name, "node", [*spec.nodes, *spec.hidden, *spec.outcomes])
        if prior.noisy and (prior.rows is not None or prior.regression):
            yield SpecError(path, 'Give either "noisy", or "rows" or "regression".')
        if prior.regression:
            if name not in spec.outcomes:
                yield SpecError((*path, "regression"), "Only an exact outcome takes a regression.")
            if isinstance(prior.rows, dict) or isinstance(prior.strength, dict) or prior.anchor:
                yield SpecError(path, "Beside a regression, give one strength, and at most one row.")
            for position, node in enumerate(prior.regression.ordered):
                yield from _check_exists((*path, "regression", "ordered", position), node, "node", spec.nodes)


# monitoring, relearning and table


def _check_monitoring(spec: ModelSpec) -> SpecErrors:
    for name, subgroup in spec.monitoring.subgroups.items():
        path = ("monitoring", "subgroups", name)
        yield from _check_exists((*path, "node"), subgroup.node, "node", spec.nodes)
        if name == "all":
            yield SpecError(path, 'The name "all" is taken. Choose another.')
    for position, name in enumerate(spec.monitoring.feeds.ignore):
        yield from _check_exists(("monitoring", "feeds", "ignore", position), name, "variable", spec.variables)


def _check_relearning(spec: ModelSpec) -> SpecErrors:
    relearning = spec.relearning
    node_names = [*spec.nodes, *spec.outcomes]
    in_a_tier = set()
    for position, tier in enumerate(relearning.tiers):
        for index, name in enumerate(tier):
            path = ("relearning", "tiers", position, index)
            yield from _check_exists(path, name, "node", node_names)
            if name in in_a_tier:
                yield SpecError(path, f"{name} is in two tiers. Keep one.")
            in_a_tier.add(name)
    for key, arcs in (("required", relearning.required), ("forbidden", relearning.forbidden)):
        for position, arc in enumerate(arcs):
            arc_path = ("relearning", key, position)
            yield from _check_exists((*arc_path, "from"), arc.parent, "node", node_names)
            for index, child in enumerate(arc.children):
                yield from _check_exists((*arc_path, "to", index), child, "node", [*node_names, "all"])
    if not _is_rising(relearning.looks):
        yield SpecError(("relearning", "looks"), "List the looks from fewest episodes to most.")


def _check_cohort_table(spec: ModelSpec) -> SpecErrors:
    table = spec.table
    for key in ("columns", "values"):  # a table may give an age in place of a birth date
        for name in getattr(table, key):
            yield from _check_exists(("table", key, name), name, "variable", [*spec.variables, "age"])
    for name, columns in table.events.items():
        path = ("table", "events", name)
        yield from _check_exists(path, name, "variable", spec.variables)
        if name in spec.variables and not spec.variables[name].is_occurrence:
            yield SpecError(path, "An event is a Condition, a death or another occurrence.")
        for column in columns:
            if column.at:
                yield from _check_time_unit(path, column.at)
    for key in ("follow_up", "visit"):
        for heading in getattr(table, key):
            yield from _check_time_unit(("table", key), heading)
    if table.events and not (table.follow_up or table.followed):
        yield SpecError(("table", "events"), 'Say how long patients were watched, with "follow_up" or "followed".')


def _check_time_unit(path: KeyPath, heading: str) -> SpecErrors:
    if not _TIME_UNIT_SUFFIX.search(heading):
        yield SpecError(path, f'Give its unit, as "{heading} (days)", or in hours, weeks, months or years.')
