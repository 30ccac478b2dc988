"""Prints the verdicts that `wardcast check` ends with. `wardcast.ingest.checks.verdicts` explains their words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from wardcast.cli.output import sanitise_for_terminal
from wardcast.phrases import phrase_count

if TYPE_CHECKING:
    from wardcast.ingest.checks.verdicts import ModelVerdict, RiskShare

_REASONS_SHOWN = 3
_STEPS_SHOWN = 3


def print_verdict(verdict: "ModelVerdict") -> None:
    """Print one model's verdict after a blank line."""
    print(f"\nVerdict for {verdict.model}")
    for line in _list_lines(verdict):
        print(f"  {sanitise_for_terminal(line)}")


def _list_lines(verdict: "ModelVerdict") -> Iterator[str]:
    yield from _describe_share(verdict.patients, "patient", "patients")
    if verdict.step and verdict.slices.total:
        step = "hour" if verdict.step == "1h" else "time step"
        yield from _describe_share(verdict.slices, f"{step} at risk", f"{step}s at risk")
    for outcome in verdict.outcomes:
        onsets = outcome.onsets
        yield f"{outcome.text} {outcome.labels.text}"
        yield (
            f"  Onsets: {onsets.during_episode:,} during an episode, "
            f"of which {phrase_count(onsets.teaching, 'teaches', 'teach')}; "
            f"{onsets.present_at_start:,} present at the start; {onsets.undated:,} undated."
        )
    if verdict.patients.with_risk:  # or else nearly everything is missing, and the list would hide why
        for missing in verdict.never_had_data:
            yield f"{missing.display}: no data for {', '.join(missing.variables)}."
    yield "Send next:" if verdict.send_next else "The feed has all that this model reads."
    for number, step in enumerate(verdict.send_next[:_STEPS_SHOWN], start=1):
        yield f"  {number}. {step}"


def _describe_share(risks: "RiskShare", noun: str, plural: str) -> Iterator[str]:
    """Yield how many would get a risk, and then the commonest reasons why others would not."""
    percent = f" ({100 * risks.with_risk // risks.total}%)" if risks.total else ""  # rounded down, so 100% means all
    yield f"{risks.with_risk:,} of {phrase_count(risks.total, noun, plural)}{percent} would get a risk."
    for reason, count in list(risks.without_risk.items())[:_REASONS_SHOWN]:
        yield f"  {count:,} would not: {reason}."
