"""An outage of one variable's feed, and the stretches of time that outages spoil."""

from collections.abc import Iterable, Sequence, Set
from functools import reduce
from typing import Literal, NamedTuple

from wardcast.features.layout import Layout
from wardcast.records.times import NEVER, format_instant

OutageKind = Literal["silent", "shifted", "unsent", "late"]
"""A feed is broken if it is `silent` or `shifted`. The other two kinds are gaps in the record, and no fault of a feed.

`unsent`: Wardcast was not running, or a history stopped before its last patients left.
`late`: the missing events have come since. It is kept because the risks of the time were served without them.
"""

TimeSpan = tuple[int, int]
"""The first and last instant of a stretch of time."""


class Outage(NamedTuple):
    variable: str
    kind: OutageKind
    since: int
    raised: int  # the end of the hour that showed it
    usual: Sequence[float]  # the share of slices in which it was measured, by state
    until: int = NEVER
    accepted: bool = False  # by a person, as the way things now are
    found: int | None = None  # the clock from which risks allowed for it; None if they never did

    @property
    def is_open(self) -> bool:
        return self.until == NEVER

    @property
    def is_fault(self) -> bool:
        """Whether the feed itself was broken."""
        return self.kind in ("silent", "shifted")

    def overlaps(self, other: "Outage") -> bool:
        return self.variable == other.variable and self.since < other.until and other.since < self.until


def describe_outages(outages: Sequence[Outage]) -> str:
    """Say in a sentence which feeds are broken, and since when."""
    clauses = []
    for kind, symptom in (("silent", "gone silent"), ("shifted", "shifted")):
        if names := [outage.variable for outage in outages if outage.kind == kind]:
            clauses.append(f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} {symptom} across the ward")
    since = format_instant(min(outage.since for outage in outages))
    return f"A feed is broken since {since}: {'; '.join(clauses)}."


def format_outage_caution(variables: Sequence[str]) -> str:
    """Tell a clinician what a risk could not take into account.

    >>> format_outage_caution(["glucose", "urea_nitrogen"])
    'Because of a feed outage, this risk counts recent results as unknown for: glucose, urea nitrogen.'
    """
    names = ", ".join(variable.replace("_", " ") for variable in variables)
    return f"Because of a feed outage, this risk counts recent results as unknown for: {names}."


def affected_span(layout: Layout, outage: Outage) -> TimeSpan:
    """Return the slices that an outage bears on: its own, and those whose windows reach back into it."""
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
    """Return the stretches whose slices must teach nothing.

    They lack a required input, or their labels rest on a variable that was in an outage. A dead creatinine feed
    would otherwise teach that nobody's kidneys fail.
    """
    spans = [(since, until + layout.longest_window) for since, until in unmet_requirement_spans(layout, outages)]
    for outcome in layout.spec.outcomes.values():
        spans += [
            (outage.since - outcome.horizons[-1], outage.until + layout.longest_window)
            for outage in outages
            if outage.variable in outcome.variables
        ]
    return merge_spans(spans)


def changed_spans(layout: Layout, before: Set[Outage], after: Set[Outage]) -> list[TimeSpan]:
    """Return the stretches whose findings or lessons may differ between two sets of outages."""
    ended = {outage for outage in after - before if outage._replace(until=NEVER) in before}
    rejudged = (before ^ after) - ended - {outage._replace(until=NEVER) for outage in ended}
    spans = [(outage.until, NEVER) for outage in ended]
    spans += [(outage.since - layout.longest_horizon, affected_span(layout, outage)[1]) for outage in rejudged]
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


def _intersect(spans: list[TimeSpan], others: list[TimeSpan]) -> list[TimeSpan]:
    pairs = ((max(span[0], other[0]), min(span[1], other[1])) for span in spans for other in others)
    return [(since, until) for since, until in pairs if since < until]
