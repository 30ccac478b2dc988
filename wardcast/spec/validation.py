"""Mistakes in a model file that its shape alone does not show."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise

from wardcast.arrays import MAX_STATES
from wardcast.errors import WardcastError, suggest_choice
from wardcast.records.times import format_duration
from wardcast.spec.schema import WINDOWED_NODE_KINDS, ModelSpec, NodeSpec, OutcomeRuleSpec, OutcomeSpec, VariableSpec

MAX_SLICES = 10_000
"""The most slices in an episode, a window or a horizon."""

_ELEMENTS = {"Patient": ("gender", "birthDate", "deceased"), "Encounter": ("class", "type", "serviceType")}
_LIMITS, _CHANGES = {"at_least", "at_most", "above", "below"}, {"rise", "fall", "times"}
_DEEPEST_RULE = 8

KeyPath = tuple[str | int, ...]


class SpecError(WardcastError):
    """A mistake, with the keys that lead to it in the file."""

    def __init__(self, place: KeyPath, message: str) -> None:
        super().__init__(message)
        self.key_path = place


SpecErrors = Iterator[SpecError]


def find_spec_errors(spec: ModelSpec) -> SpecErrors:
    bound: dict[object, str] = {}
    for name, variable in spec.variables.items():
        yield from _variable(("variables", name), variable)
        for i, code in enumerate(variable.codes):
            key = variable.resource, variable.element, code.code, code.category
            if (other := bound.setdefault(key, name)) != name:
                message = f"{other} has this code too. Bind a code to one variable."
                yield SpecError(("variables", name, "codes", i), message)
    for name, node in spec.nodes.items():
        yield from _node(spec, ("nodes", name), node)
    yield from _episode(spec)
    yield from _outcomes(spec)
    yield from _names(spec)
    yield from _watching(spec)
    yield from _table(spec)


def _among(place: KeyPath, word: str, what: str, choices: Collection[str]) -> SpecErrors:
    if word not in choices:
        yield SpecError(place, f'There is no {what} "{word}". {suggest_choice(word, choices)}')


def _whole_steps(spec: ModelSpec, place: KeyPath, length: int | None) -> SpecErrors:
    if spec.step and length and (length % spec.step or length > MAX_SLICES * spec.step):
        step = format_duration(spec.step)
        yield SpecError(place, f"Use a whole number of steps of {step}, and at most {MAX_SLICES:,}.")


def _variable(place: KeyPath, variable: VariableSpec) -> SpecErrors:
    given, element = variable.model_fields_set - {"resource"}, variable.element
    if variable.is_number:
        needed, optional = {"codes", "unit", "range"}, {"units", "per_slice"}
    elif variable.is_measurement:
        needed, optional = {"codes", "categories"}, {"prevalence"}
    elif variable.is_stay:
        needed, optional = {"element", "codes"}, {"locations", "trips", "recovery", "nested"}
    elif variable.resource == "Encounter":
        needed, optional = {"element", "categories"}, set()
    elif variable.resource != "Patient":
        needed, optional = {"codes"}, {"occurrence"} if variable.resource == "Observation" else set()
    else:
        needed, optional = {"element", "categories"} if element == "gender" else {"element"}, set()
    for key in sorted(needed):
        if getattr(variable, key) in (None, [], {}):
            yield SpecError(place, f'This {variable.resource} variable needs "{key}". Add it.')
    if variable.prevalence and variable.prevalence.keys() != variable.categories.keys():
        yield SpecError((*place, "prevalence"), "Give each category's share in the classifier's training data.")
    for key in sorted(given - needed - optional - ({"treatment"} if variable.resource != "Patient" else set())):
        yield SpecError((*place, key), f"This does not apply to this {variable.resource} variable. Remove it.")
    if element and "element" in needed:
        yield from _among((*place, "element"), element, f"{variable.resource} element", _ELEMENTS[variable.resource])
    if variable.range and variable.range[0] >= variable.range[1]:
        yield SpecError((*place, "range"), "Give the lowest plausible value first, then a higher one.")
    if len(variable.categories) >= MAX_STATES:
        yield SpecError((*place, "categories"), f"Use fewer than {MAX_STATES} categories.")


def _node(spec: ModelSpec, place: KeyPath, node: NodeSpec) -> SpecErrors:
    kind, categorical = node.kind, node.kind == "has"
    for name in node.variables:
        if (variable := spec.variables.get(name)) is None:
            yield from _among((*place, kind), name, "variable", spec.variables)
            return
        if kind == "age":
            fits, wanted = variable.element == "birthDate", "a Patient's birthDate"
        elif kind == "hours_before":
            fits, wanted = variable.is_stay, "an Encounter"
        elif kind in ("last", "new"):
            fits, wanted = variable.is_number or bool(variable.categories), "a number or categories"
            categorical = bool(variable.categories)
        elif kind in ("has", "since", "count"):
            fits, wanted = variable.is_timed, "a variable with a time"
        else:
            fits, wanted = variable.is_number, "a numeric Observation"
        if variable.prevalence and (kind == "new" or (kind == "last" and node.missing == "state")):
            yield SpecError(place, f'A classifier reports on {name}. Use "last", and no state for missing.')
        if not fits:
            yield SpecError((*place, kind), f'"{kind}" needs {wanted}, which {name} is not.')
    if (kind in WINDOWED_NODE_KINDS) != (node.over is not None):
        yield SpecError(place, f'{", ".join(WINDOWED_NODE_KINDS)} need a window such as "over: 6h"; others take none.')
    if not spec.step and kind in (*WINDOWED_NODE_KINDS, "since", "change", "elapsed"):
        yield SpecError((*place, kind), f'"{kind}" needs slices. Give the model a "step".')
    yield from _whole_steps(spec, (*place, "over"), node.over)
    if categorical and (node.cuts is not None or node.states):
        yield SpecError(place, 'This node\'s states are already named. Remove "cuts" and "states".')
    elif not categorical and not node.cuts:
        yield SpecError(place, 'A numeric node needs "cuts": a list, or {percentiles: [25, 50, 75]}.')
    cuts = node.cuts if isinstance(node.cuts, list) else node.cuts.percentiles if node.cuts else []
    if any(a >= b for a, b in pairwise(cuts)) or len(cuts) > MAX_STATES - 2:
        yield SpecError((*place, "cuts"), f"List up to {MAX_STATES - 2} cuts, each above the one before.")
    if node.states and not categorical:
        names = set(node.states) - {"missing"}
        if not isinstance(node.cuts, list) or not len(names) == len(node.states) == len(cuts) + 1:
            message = 'Name one more state than there are fixed cuts, each differently, and none "missing".'
            yield SpecError((*place, "states"), message)


def _episode(spec: ModelSpec) -> SpecErrors:
    episode, timed = spec.episode, _timed(spec)
    yield from _among(("episode", "starts"), episode.starts, "variable with a time called", timed)
    if episode.ends:
        yield from _among(("episode", "ends"), episode.ends, "variable with a time called", timed)
    yield from _whole_steps(spec, ("episode", "longest"), episode.longest)
    if episode.competing and len(spec.outcomes) < 2:
        yield SpecError(("episode", "competing"), "Give each event that competes an outcome.")
    for i, rule in enumerate(episode.eligible):
        place = ("episode", "eligible", i)
        yield from _among((*place, "node"), rule.node, "node", spec.nodes)
        if (rule.states is None) == (rule.at_least is None and rule.at_most is None):
            yield SpecError(place, 'Give either "states", or limits with "at_least" and "at_most".')
    for i, requirement in enumerate(spec.requires):
        for j, name in enumerate(requirement.any_of):
            yield from _among(("requires", i, "any_of", j), name, "variable", spec.variables)


def _outcomes(spec: ModelSpec) -> SpecErrors:
    for name, outcome in spec.outcomes.items():
        place = ("outcomes", name)
        yield from _onset(spec, place, outcome)
        if any(a >= b for a, b in pairwise(outcome.horizons)):
            yield SpecError((*place, "horizons"), "List the horizons from shortest to longest.")
        for i, horizon in enumerate(outcome.horizons):
            yield from _whole_steps(spec, (*place, "horizons", i), horizon)
        if any(spec.variables[own].prevalence for own in outcome.variables if own in spec.variables):
            yield SpecError(place, "A classifier's guess cannot be a label. Use a variable with no prevalence.")
        if outcome.censored_by:
            occurrences = [own for own, variable in spec.variables.items() if variable.is_occurrence]
            yield from _among((*place, "censored_by"), outcome.censored_by, "drug or procedure", occurrences)
        if (alert := outcome.alert) and not (alert.threshold or alert.budget):
            yield SpecError((*place, "alert"), 'Give a "threshold", a "budget", or both.')
        if alert and alert.horizon and alert.horizon not in outcome.horizons:
            known = ", ".join(map(format_duration, outcome.horizons))
            yield SpecError((*place, "alert", "horizon"), f"Name one of the outcome's horizons: {known}.")
        for node in outcome.weights.nodes:
            yield from _among((*place, "weights", "nodes", node), node, "node", spec.nodes)


def _onset(spec: ModelSpec, place: KeyPath, outcome: OutcomeSpec) -> SpecErrors:
    if outcome.rule and not (outcome.variable or outcome.state):
        yield from _rule(spec, (*place, "rule"), outcome.rule, 1)
        if outcome.label_lag < (needed := outcome.rule.max_backdating):
            message = f'"at: first" dates an onset up to {format_duration(needed)} back. Make the lag at least that.'
            yield SpecError((*place, "label_lag"), message)
    elif outcome.rule or not outcome.variable:
        yield SpecError(place, 'Give either "variable" or "rule".')
    elif (variable := spec.variables.get(outcome.variable)) is None:
        yield from _among((*place, "variable"), outcome.variable, "variable", spec.variables)
    elif variable.resource == "Observation" and variable.categories:
        yield from _among((*place, "state"), outcome.state or "", "state", variable.categories)
    elif not variable.is_occurrence or outcome.state:
        message = 'An outcome is a Condition or other occurrence, one "state" of an Observation, or a "rule".'
        yield SpecError((*place, "variable"), message)


def _rule(spec: ModelSpec, place: KeyPath, rule: OutcomeRuleSpec, depth: int) -> SpecErrors:
    given, allowed = rule.model_fields_set, {"variable", "any", "all"}
    if bool(rule.variable) + bool(rule.any) + bool(rule.all) != 1 or depth > _DEEPEST_RULE:
        yield SpecError(place, f'A rule has one of "variable", "any" and "all", and nests to {_DEEPEST_RULE} levels.')
        return
    if rule.variable:
        yield from _among((*place, "variable"), rule.variable, "variable with a time called", _timed(spec))
        if (variable := spec.variables.get(rule.variable)) is None:
            return
        if variable.categories:
            yield from _among((*place, "state"), rule.state or "", "state", variable.categories)
        if variable.is_number and not given & (_LIMITS | _CHANGES):
            yield SpecError(place, f"Give one of: {', '.join(sorted(_LIMITS | _CHANGES))}.")
        allowed |= _LIMITS | _CHANGES if variable.is_number else {"state"} if variable.categories else set()
    if rule.all or given & allowed & _CHANGES:
        allowed |= {"within", "ordered", "at"} if rule.all else {"within"}
        if not rule.within:
            yield SpecError(place, 'This needs a window, such as "within: 48h".')
    for key in sorted(given - allowed):
        yield SpecError((*place, key), "This does not apply to this rule. Remove it.")
    for key in ("any", "all"):
        for i, part in enumerate(getattr(rule, key)):
            yield from _rule(spec, (*place, key, i), part, depth + 1)


def _timed(spec: ModelSpec) -> list[str]:
    return [name for name, variable in spec.variables.items() if variable.is_timed]


def _names(spec: ModelSpec) -> SpecErrors:
    names = ["all"]
    for section in ("nodes", "hidden", "outcomes"):
        for name in getattr(spec, section):
            if name in names:
                yield SpecError((section, name), f'The name "{name}" is taken. Choose another.')
            names.append(name)
    for name, hidden in spec.hidden.items():
        if not spec.step:
            yield SpecError(("hidden", name), 'A hidden node is tracked over slices. Give the model a "step".')
        if not len(set(hidden.states)) == len(hidden.states) == len(hidden.start) or not sum(hidden.start):
            yield SpecError(("hidden", name), 'Name each state once, and give each a share in "start".')
    for i, arc in enumerate(spec.arcs):
        yield from _among(("arcs", i, "from"), arc.parent, "node", names[1:])
        for j, child in enumerate(arc.children):
            yield from _among(("arcs", i, "to", j), child, "node", names)
    for name, prior in spec.priors.items():
        yield from _among(("priors", name), name, "node", names[1:])
        if prior.noisy and (prior.rows is not None or prior.regression):
            yield SpecError(("priors", name), 'Give either "noisy", or "rows" or "regression".')
        if prior.regression:
            if name not in spec.outcomes:
                yield SpecError(("priors", name, "regression"), "Only an exact outcome takes a regression.")
            if isinstance(prior.rows, dict) or isinstance(prior.strength, dict) or prior.anchor:
                yield SpecError(("priors", name), "Beside a regression, give one strength, and at most one row.")
            for i, node in enumerate(prior.regression.ordered):
                yield from _among(("priors", name, "regression", "ordered", i), node, "node", spec.nodes)


def _table(spec: ModelSpec) -> SpecErrors:
    table = spec.table
    for key in ("columns", "values", "events"):
        for name in getattr(table, key):
            yield from _among(("table", key, name), name, "variable", [*spec.variables, *["age"] * (key != "events")])
    for name in table.events.keys() & spec.variables.keys():
        if not spec.variables[name].is_occurrence:
            yield SpecError(("table", "events", name), "An event is a Condition, a death or another occurrence.")
    timed = [(("events", name), one.at) for name, own in table.events.items() for one in own if one.at]
    for place, heading in [*timed, *(((key,), own) for key in ("follow_up", "visit") for own in getattr(table, key))]:
        if not re.search(r"\((h|d|w|mo|y)[a-z]*\)$", heading):
            message = f'Give its unit, as "{heading} (days)", or in hours, weeks, months or years.'
            yield SpecError(("table", *place), message)
    if table.events and not (table.follow_up or table.followed):
        yield SpecError(("table", "events"), 'Say how long patients were watched, with "follow_up" or "followed".')


def _watching(spec: ModelSpec) -> SpecErrors:
    for name, subgroup in spec.monitoring.subgroups.items():
        yield from _among(("monitoring", "subgroups", name, "node"), subgroup.node, "node", spec.nodes)
        if name == "all":
            yield SpecError(("monitoring", "subgroups", name), 'The name "all" is taken. Choose another.')
    for i, name in enumerate(spec.monitoring.feeds.ignore):
        yield from _among(("monitoring", "feeds", "ignore", i), name, "variable", spec.variables)
    rules, names, placed = spec.relearning, [*spec.nodes, *spec.outcomes], set()
    for i, tier in enumerate(rules.tiers):
        for j, name in enumerate(tier):
            yield from _among(("relearning", "tiers", i, j), name, "node", names)
            if name in placed:
                yield SpecError(("relearning", "tiers", i, j), f"{name} is in two tiers. Keep one.")
            placed.add(name)
    for key in ("required", "forbidden"):
        for i, arc in enumerate(getattr(rules, key)):
            yield from _among(("relearning", key, i, "from"), arc.parent, "node", names)
            for j, child in enumerate(arc.children):
                yield from _among(("relearning", key, i, "to", j), child, "node", [*names, "all"])
    if any(a >= b for a, b in pairwise(rules.looks)):
        yield SpecError(("relearning", "looks"), "List the looks from fewest episodes to most.")
