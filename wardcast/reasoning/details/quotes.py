"""Adds to an explanation the sentences of the reports from which its findings were read.

The sentences are patient data. They go only into each contribution's `quote`, and never into the summary, which is
also sent in cards and alerts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from wardcast.reasoning.details.contributions import VariableContribution
from wardcast.reasoning.explanation import RiskExplanation
from wardcast.records.deferred_references import QuotedFact
from wardcast.records.times import ALWAYS, NEVER
from wardcast.spec.schema import ModelSpec


def add_quotes(
    explanation: RiskExplanation, spec: ModelSpec, quotes: Iterable[QuotedFact], start: int = ALWAYS, as_of: int = NEVER
) -> RiskExplanation:
    """Return an explanation with the latest sentence that bears out each contribution, where there is one.

    Only a sentence that the risk could see is quoted: one in the episode that began at `start`, and known by `as_of`.
    """
    seen = [
        quote for quote in quotes if start - spec.episode.lookback <= quote.fact.effective <= quote.fact.known <= as_of
    ]
    seen.sort(key=lambda quote: (quote.fact.effective, quote.fact.known, quote.sentence), reverse=True)
    contributions = [replace(part, quote=_find_sentence(spec, part, seen)) for part in explanation.contributions]
    return replace(explanation, contributions=contributions)


def _find_sentence(spec: ModelSpec, contribution: VariableContribution, quotes: Sequence[QuotedFact]) -> str | None:
    for quote in quotes:
        categories = list(spec.variables[quote.fact.variable].categories)
        for finding in contribution.findings:
            node = spec.nodes[finding.node]
            if quote.fact.variable not in node.variables:
                continue
            shows_category = categories and node.kind in ("last", "new")
            if not shows_category or finding.state == categories[int(quote.fact.value)]:
                return quote.sentence
    return None
