"""The commands that ask why, what if and what next: `explain`, `next-test`, `inputs`, `sensitivity` and `what-if`.

A *finding* is the observed state of one node.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wardcast.cli import options, query_options
from wardcast.cli.commands.modelling.report_text import ReportKind
from wardcast.cli.output import print_json, print_records, print_result, print_table, sanitise_for_terminal


class AccuracyMeasure(StrEnum):
    """What `inputs` judges a set of inputs by."""

    ACCURACY = "accuracy"
    AUROC = "auroc"


def explain(
    source: query_options.NetworkOrModel,
    target: query_options.Target,
    evidence: query_options.HardEvidence = None,
    soft: query_options.SoftEvidence = None,
    earlier: Annotated[
        list[str] | None, Option(metavar="NODE=STATE", help="An earlier finding, to see what changed.")
    ] = None,
    report: Annotated[Path | None, Option(help="A report, as plain text or HTML, to take findings from.")] = None,
    kind: ReportKind = None,
    horizon: query_options.Horizon = None,
    as_json: options.Json = False,
) -> None:
    """Say why a posterior is what it is."""
    from wardcast.app.questions.reasoning import explain_posterior

    findings = query_options.parse_evidence(evidence, soft)
    earlier_findings = query_options.parse_evidence(earlier)
    explanation, changes = explain_posterior(
        source, target, findings, earlier_findings, horizon, report=report, report_kind=kind
    )
    if as_json:
        print_json({"explanation": explanation, "changes": changes} if earlier else {"explanation": explanation})
        return
    print(sanitise_for_terminal(explanation.summary), end="\n\n")
    _print_contributions(explanation.contributions)
    _print_quotes(explanation.contributions)
    if earlier:
        print("\nWhat changed:")
        print_records(changes)


def _print_quotes(contributions: Sequence[Any]) -> None:
    """Print the sentence behind each of a model's findings that was read from a report."""
    if quoted := [(part.text, part.quote) for part in contributions if getattr(part, "quote", None)]:
        print()
        print_table(["finding", "the report says"], quoted)


def _print_contributions(contributions: Sequence[Any]) -> None:
    """Print a table of a network's contributions. A model's are in words, with the pattern of care in a second."""
    rows_by_heading = defaultdict[str, list[tuple[object, ...]]](list)
    for finding in contributions:
        strongest = max(finding.paths, key=lambda path: path.strength, default=None)
        route = " - ".join(strongest.nodes) if strongest else None
        weakest_link = f"{' -> '.join(strongest.weakest)} ({strongest.strength:.2f})" if strongest else None
        conflicts = "yes" if finding.conflicts else ""
        heading = "pattern of care" if getattr(finding, "kind", None) == "care" else "finding"
        text = getattr(finding, "text", finding.name)
        rows_by_heading[heading].append((text, finding.log_odds, finding.without, conflicts, route, weakest_link))
    for number, (heading, rows) in enumerate(rows_by_heading.items()):
        if number:
            print()
        print_table([heading, "log odds", "without it", "conflicts", "strongest path", "weakest link"], rows)


def next_test(
    source: query_options.NetworkOrModel,
    target: query_options.Target,
    evidence: query_options.HardEvidence = None,
    soft: query_options.SoftEvidence = None,
    among: query_options.CandidateNodes = None,
    cost: Annotated[list[str] | None, Option(metavar="NODE=COST", help="In the units of gain. Repeatable.")] = None,
    threshold: Annotated[float | None, Option(help="The probability above which you would act.")] = None,
    horizon: query_options.Horizon = None,
    as_json: options.Json = False,
) -> None:
    """Rank what is unmeasured by its information or, given costs, by its net gain."""
    from wardcast.app.questions.reasoning import rank_tests_by_value

    findings = query_options.parse_evidence(evidence, soft)
    costs = {
        node: query_options.parse_number(text, f"The cost of {node}")
        for node, text in query_options.parse_assignments(cost).items()
    }
    tests = rank_tests_by_value(
        source, target, findings, among=among, costs=costs, threshold=threshold, horizon=horizon
    )
    if as_json:
        print_json(tests)
    else:
        print_records(tests)


def inputs(
    source: query_options.NetworkOrModel,
    target: query_options.Target,
    at_least: Annotated[float, Option(min=0, max=1, help="The accuracy or AUROC to keep.")],
    measure: Annotated[
        AccuracyMeasure, Option(case_sensitive=False, help="What --at-least measures.")
    ] = AccuracyMeasure.ACCURACY,
    among: query_options.CandidateNodes = None,
    evidence: query_options.HardEvidence = None,
    as_json: options.Json = False,
) -> None:
    """Find the fewest inputs that keep a stated accuracy, in the network's own population."""
    from wardcast.app.questions.reasoning import find_fewest_inputs

    findings = query_options.parse_evidence(evidence)
    subset = find_fewest_inputs(source, target, findings, at_least, among=among, measure=measure.value)
    proof = "No smaller set does." if subset.proven else "A smaller set may exist: not all were tried."
    sentence = f"With {', '.join(subset.names) or 'no input'}, the {measure} is {subset.score:.4f}. {proof}"
    print_result(as_json, subset, sanitise_for_terminal(sentence))


def sensitivity(
    source: query_options.NetworkOrModel,
    target: query_options.Target,
    evidence: query_options.HardEvidence = None,
    soft: query_options.SoftEvidence = None,
    spread: Annotated[float, Option(help="Move each parameter by this share.")] = 0.1,
    most: Annotated[int, Option(min=1, help="How many parameters to list.")] = 15,
    plot: Annotated[Path | None, Option(help="Write the tornado plot to this SVG file.")] = None,
    horizon: query_options.Horizon = None,
    as_json: options.Json = False,
) -> None:
    """Show the parameters and risk factors that a posterior depends on most."""
    from wardcast.app.questions.reasoning import analyse_sensitivity

    findings = query_options.parse_evidence(evidence, soft)
    tornado, risk_factors = analyse_sensitivity(
        source, target, findings, spread=spread, most=most, plot=plot, horizon=horizon
    )
    if as_json:
        print_json({"tornado": tornado, "importance": risk_factors})
        return
    print(sanitise_for_terminal(f"{tornado.target}: {tornado.probability:.4g}"), end="\n\n")
    print_records(tornado.effects)
    print()
    print_records(risk_factors)


def what_if(
    source: query_options.NetworkOrModel,
    target: query_options.Target,
    evidence: query_options.HardEvidence = None,
    soft: query_options.SoftEvidence = None,
    change: Annotated[list[str] | None, Option(metavar="NODE=STATE", help="Suppose this were found instead.")] = None,
    do: query_options.Interventions = None,
    counterfactual: Annotated[
        bool, Option("--counterfactual", help="Ask what would have been, given the evidence.")
    ] = False,
    horizon: query_options.Horizon = None,
    as_json: options.Json = False,
) -> None:
    """Give a posterior with other findings, under an intervention, or as it would have been."""
    from wardcast.app.questions.reasoning import ask_what_if

    answer = ask_what_if(
        source,
        target,
        query_options.parse_evidence(evidence, soft),
        changed_findings=query_options.parse_assignments(change),
        interventions=query_options.parse_assignments(do),
        counterfactual=counterfactual,
        horizon=horizon,
    )
    if as_json:
        print_json(answer)
    else:
        print_table(["", ""], [(field.name.replace("_", " "), getattr(answer, field.name)) for field in fields(answer)])
