"""Answers "is everything arriving?" in one sentence, with a line for each further problem. Times are ISO 8601."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from wardcast.monitoring.feeds.variable_rates import FeedState, VariableRate
from wardcast.phrases import join_phrases, phrase_count
from wardcast.spec.display import uncapitalise

_MAX_NAMED = 3
_SILENCE_ADVICE = "Check the sender and its link."

VerdictLevel = Literal["broken", "warning", "unknown", "ok"]


class Verdict(Struct):
    """The state of the feeds, in words."""

    level: VerdictLevel
    answer: str
    details: list[str]


class FeedEvidence(NamedTuple):
    """What a verdict rests on."""

    is_behind: bool
    is_receiving: bool  # whether anything has come in the last day
    silent_since: str | None  # when events stopped coming, if for unusually long
    variables: Sequence[VariableRate]
    refused_count: int  # of the dead letters
    is_refusing: bool  # whether any of those came in the last day
    held_outcomes: Sequence[str]  # their display names
    site_files: Sequence[dict[str, Any]]


class _Problem(NamedTuple):
    is_urgent: bool
    clause: str
    consequence: str = ""


# For each troubled state: whether it is urgent, what is said of one variable and of several, and what follows.
_WORDING = {
    FeedState.SILENT: (
        True,
        "has stopped arriving",
        "have stopped arriving",
        "Risks may be wrong or withheld meanwhile. Check the sender.",
    ),
    FeedState.SHIFTED: (True, "has unusual values", "have unusual values", "Look for a changed unit or device."),
    FeedState.REFUSED: (False, "is sent but refused", "are sent but refused", ""),
    FeedState.MISSING: (False, "has never arrived", "have never arrived", "A model gives no risk without it."),
    FeedState.OVERDUE: (False, "is overdue", "are overdue", ""),
    FeedState.LOW: (False, "is at under half its usual rate", "are at under half their usual rate", ""),
}


def reach_verdict(evidence: FeedEvidence) -> Verdict:
    """Return the verdict. It says "yes" only if nothing is wrong and the usual rates are known."""
    problems = sorted(_list_problems(evidence), key=lambda problem: not problem.is_urgent)
    if problems:
        worst, *others = problems
        details = [worst.consequence] if worst.consequence else []
        details += [f"Also, {problem.clause}. {problem.consequence}".strip() for problem in others]
        if worst.is_urgent:
            return Verdict("broken", f"No: {worst.clause}.", details)
        return Verdict("warning", f"Not quite: {worst.clause}.", details)

    details = [f"{_count_events(evidence.refused_count)} refused earlier."] if evidence.refused_count else []
    arriving = [rate for rate in evidence.variables if rate.state == FeedState.ARRIVING]
    if not evidence.is_receiving:
        return Verdict("unknown", "Nothing has arrived in the last 24 hours.", details)
    if not arriving:
        return Verdict("unknown", "Events are arriving, but no measurement from the last 24 hours.", details)
    if not any(rate.usual_day for rate in arriving):
        details.insert(0, "It takes three days to learn the usual rates, so a shortfall would not show yet.")
        return Verdict("unknown", "Results are arriving, and none is being refused.", details)
    return Verdict("ok", "Yes: everything that usually comes is arriving.", details)


def _list_problems(evidence: FeedEvidence) -> Iterator[_Problem]:
    if evidence.is_behind:
        consequence = "Risks are stale, and these counts may be too. Check the services."
        yield _Problem(True, "Wardcast is not keeping up with the events", consequence)
    if evidence.silent_since:
        yield _Problem(True, f"nothing has arrived since {evidence.silent_since}", _SILENCE_ADVICE)
    elif not evidence.is_receiving and any(rate.latest for rate in evidence.variables):
        yield _Problem(True, "nothing has arrived in the last 24 hours", _SILENCE_ADVICE)
    for state, (is_urgent, of_one, of_several, consequence) in _WORDING.items():
        if names := [uncapitalise(rate.display) for rate in evidence.variables if rate.state == state]:
            yield _Problem(is_urgent, f"{_join_names(names)} {of_one if len(names) == 1 else of_several}", consequence)
    if evidence.is_refusing:
        yield _Problem(False, f"{_count_events(evidence.refused_count)} refused")
    if evidence.held_outcomes:
        clause = f"learning is on hold for {_join_names(evidence.held_outcomes)}"
        yield _Problem(False, clause, "The Model page says why.")
    if any(site_file["problem"] for site_file in evidence.site_files):
        yield _Problem(False, "an edit to the site file is not in force")


def _count_events(count: int) -> str:
    return phrase_count(count, "event was", "events were")


def _join_names(names: Sequence[str]) -> str:
    """Return the names as a phrase, with a count in place of all but the first few.

    >>> _join_names(["a"]), _join_names(["a", "b"]), _join_names(["a", "b", "c", "d"])
    ('a', 'a and b', 'a, b and 2 others')
    """
    if len(names) > _MAX_NAMED:
        names = [*names[: _MAX_NAMED - 1], f"{len(names) - _MAX_NAMED + 1} others"]
    return join_phrases(names)
