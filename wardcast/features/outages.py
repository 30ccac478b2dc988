"""An outage of one variable's feed, and the stretches of time whose findings or lessons it affects.

`wardcast.scoring.outage_detection` finds outages, and `withheld_findings.py` applies them to one patient's slices.

A *slice* is one time step of a patient's episode, its *findings* are its features, and a *lesson* is a training example
made from it. A *requirement* is a set of variables, one of which must have a recent value for a risk to be given.
"""

from collections.abc import Iterable, Sequence, Set
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.layout import Layout
from wardcast.records.times import NEVER, format_instant
from wardcast.spec.display import name_variable, uncapitalise
from wardcast.spec.schema import ModelSpec

OutageKind = Literal["silent", "shifted", "unsent", "late"]
"""The first two kinds are a broken feed. The other two are gaps in the record, and no fault of a feed.

`silent`: the variable's values have all but stopped, across the ward.
`shifted`: its values are far from their usual distribution, as after a change of unit.
`unsent`: Wardcast was not running, or a replayed history's measurements ended before its final discharges.
`late`: the missing events have come since. It is kept because the risks of the time were given without them.
"""

TimeSpan = tuple[int, int]
"""The first and last instant of a stretch of time."""


class Outage(NamedTuple):
    """A stretch of time in which one variable's data was missing or wrong across the ward."""

    variable: str
    kind: OutageKind
    since: int  # when it is judged to have begun, in ms since the epoch
    raised: int  # when it was detected: the end of the hour whose counts revealed it
    usual: Sequence[float]  # for each of the variable's states, the usual share of slices with a new value in it
    until: int = NEVER  # NEVER while it goes on
    accepted: bool = False  # whether a person has accepted the change as the new normal
    in_force_from: int | None = None  # from when live risks allowed for it; None if an earlier release recorded it

    @property
    def is_open(self) -> bool:
        """Whether it is still going on."""
        return self.until == NEVER

    @property
    def is_fault(self) -> bool:
        """Whether the feed itself was broken."""
        return self.kind in ("silent", "shifted")

    def overlaps(self, other: "Outage") -> bool:
        """Return whether two outages are of the same variable, and share any time."""
        return self.variable == other.variable and self.since < other.until and other.since < self.until


def describe_outages(outages: Sequence[Outage]) -> str:
    """Say in a sentence which feeds are broken, and since when."""
    clauses = []
    for kind, symptom in (("silent", "gone silent"), ("shifted", "shifted")):
        if names := [outage.variable for outage in outages if outage.kind == kind]:
            clauses.append(f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} {symptom} across the ward")
    since = format_instant(min(outage.since for outage in outages))
    return f"A feed is broken since {since}: {'; '.join(clauses)}."


def format_outage_caution(spec: ModelSpec, variables: Sequence[str]) -> str:
    """Tell a clinician which variables a risk could not take into account."""
    names = ", ".join(uncapitalise(name_variable(spec, variable)) for variable in variables)
    return f"Because of a feed outage, this risk counts recent results as unknown for: {names}."


def affected_span(layout: Layout, outage: Outage) -> TimeSpan:
    """Return the stretch whose slices an outage affects: its own, and then as long as a window reaches back into it."""
    return outage.since, outage.until + layout.longest_window


def unmet_requirement_spans(layout: Layout, outages: Sequence[Outage]) -> list[TimeSpan]:
    """Return the stretches in which every alternative of some requirement was in an outage."""
    unmet = []
    for requirement in layout.spec.requires:
        spans_by_alternative = [
            [(outage.since, outage.until) for outage in outages if outage.variable == variable]
            for variable in requirement.any_of
        ]
        unmet += reduce(_intersect, spans_by_alternative)
    return merge_spans(unmet)


def spans_excluded_from_learning(layout: Layout, outages: Sequence[Outage]) -> list[TimeSpan]:
    """Return the stretches whose slices must not be learned from.

    They lack a required input, or their labels rest on a variable that was in an outage. A dead creatinine feed
    would otherwise teach that nobody's kidneys fail.
    """
    spans = [(since, until + layout.longest_window) for since, until in unmet_requirement_spans(layout, outages)]
    for outcome in layout.spec.outcomes.values():
        spans += [
            (outage.since - outcome.find_wait(outcome.horizons[-1]), outage.until + layout.longest_window)
            for outage in outages
            if outage.variable in layout.spec.list_onset_variables(outcome)
        ]
    return merge_spans(spans)


def changed_spans(layout: Layout, before: Set[Outage], after: Set[Outage]) -> list[TimeSpan]:
    """Return the stretches whose findings or lessons may differ between two sets of outages."""
    # An outage that has only come to its end changes nothing before that end.
    ended = {outage for outage in after - before if outage._replace(until=NEVER) in before}
    spans = [(outage.until, NEVER) for outage in ended]
    # Any other change affects the whole outage, and the earlier slices whose horizons reach into it.
    ended_while_open = {outage._replace(until=NEVER) for outage in ended}
    reach = max(outcome.find_wait(outcome.horizons[-1]) for outcome in layout.spec.outcomes.values())
    for outage in (before ^ after) - ended - ended_while_open:
        since, until = affected_span(layout, outage)
        spans.append((since - reach, until))
    return merge_spans(spans)


def merge_spans(spans: Iterable[TimeSpan]) -> list[TimeSpan]:
    """Join the spans that overlap, and return all in order."""
    merged: list[TimeSpan] = []
    for since, until in sorted(spans):
        if merged and since <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], until)
        else:
            merged.append((since, until))
    return merged


def is_within_spans(times: Ints | Floats, spans: Iterable[TimeSpan]) -> Mask:
    """Return whether each time is in any of the spans, which include both their ends."""
    is_within = np.zeros(len(times), np.bool_)
    for since, until in spans:
        is_within |= (times >= since) & (times <= until)
    return is_within


def _intersect(spans: list[TimeSpan], others: list[TimeSpan]) -> list[TimeSpan]:
    """Return the stretches that lie both in one of the `spans` and in one of the `others`."""
    pairs = ((max(span[0], other[0]), min(span[1], other[1])) for span in spans for other in others)
    return [(since, until) for since, until in pairs if since < until]
