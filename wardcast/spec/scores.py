"""Works out what a model's scores and rules read: which variables, and how far back in time.

A *score* is a quantity that a model file computes by a formula, such as SOFA. One with `at` has a *reading* at each
reading of those variables, so that a window can summarise it as it does a variable. Any other is worked out at the time
that is asked for.
"""

from collections.abc import Iterable, Iterator, Mapping
from graphlib import TopologicalSorter

from wardcast.spec.formulas import Lookup
from wardcast.spec.outcome_schema import OutcomeRuleSpec
from wardcast.spec.variable_schema import ScoreSpec, VariableSpec

Lookbacks = dict[str, int]
"""By variable: how long before a time, in ms, its readings can bear on the result at that time."""

HOURLY_WINDOWS = 3
"""`hourly` starts from a reading up to one window old, and looks up to two further for where its collection began."""


def find_lookbacks(variables: Mapping[str, VariableSpec], scores: Mapping[str, ScoreSpec]) -> dict[str, Lookbacks]:
    """Return the lookbacks of every variable and score, by its name. Raise `CycleError` if one rests on itself.

    Names that refer to nothing are passed over, since validation reports them.
    """
    parts_by_name = {name: [(variable.per_kg, 0)] if variable.per_kg else [] for name, variable in variables.items()}
    parts_by_name |= {name: list(_list_parts(score, scores)) for name, score in scores.items()}
    order = TopologicalSorter({name: [part for part, _ in parts] for name, parts in parts_by_name.items()})
    lookbacks: dict[str, Lookbacks] = {}
    for name in order.static_order():
        of_parts = [_lengthen(lookbacks[part], window) for part, window in parts_by_name.get(name, ())]
        lookbacks[name] = merge_lookbacks([{name: 0} if name in variables else {}, *of_parts])
    return lookbacks


def find_rule_lookbacks(rule: OutcomeRuleSpec, lookbacks: Mapping[str, Lookbacks]) -> Lookbacks:
    """Return the lookbacks of an outcome's rule, given those of the variables and scores."""
    parts = [find_rule_lookbacks(part, lookbacks) for part in rule.any + rule.all]
    tested = merge_lookbacks([lookbacks.get(rule.tested_name or "", {}), *parts])
    without_near = _lengthen(tested, (rule.within or 0) + rule.before)
    return merge_lookbacks([without_near, find_rule_lookbacks(rule.near, lookbacks)]) if rule.near else without_near


def merge_lookbacks(several: Iterable[Lookbacks]) -> Lookbacks:
    """Return the longest lookback of each variable, with the variables in the order in which they first come."""
    merged: Lookbacks = {}
    for lookbacks in several:
        for name, length in lookbacks.items():
            merged[name] = max(length, merged.get(name, 0))
    return merged


def list_scores_used(
    names: Iterable[str], variables: Mapping[str, VariableSpec], scores: Mapping[str, ScoreSpec]
) -> list[str]:
    """Return, sorted, the scores that are among some names or that those rest on."""
    reached = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in variables and (weight := variables[name].per_kg):
            name = weight
        if name in scores and name not in reached:
            reached.add(name)
            waiting += [part for part, _ in _list_parts(scores[name], scores)]
    return sorted(reached)


def has_readings(name: str, scores: Mapping[str, ScoreSpec]) -> bool:
    """Return whether a name is that of a variable, or of a score that has readings."""
    return name not in scores or bool(scores[name].at)


def _list_parts(score: ScoreSpec, scores: Mapping[str, ScoreSpec]) -> Iterator[tuple[str, int]]:
    """Yield each name that a score reads directly, with how far back it looks for that."""
    for name in score.at:
        yield name, 0
    for lookup in score.lookups:
        yield lookup.name, _measure_reach(lookup, score) if has_readings(lookup.name, scores) else 0


def _measure_reach(lookup: Lookup, score: ScoreSpec) -> int:
    window = lookup.window or score.over
    return window * HOURLY_WINDOWS if lookup.function == "hourly" else window


def _lengthen(lookbacks: Lookbacks, extra: int) -> Lookbacks:
    return {name: length + extra for name, length in lookbacks.items()}
