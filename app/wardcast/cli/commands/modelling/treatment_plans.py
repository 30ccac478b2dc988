"""The command `plans`, which compares plans of treatment over time."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wardcast.cli import options, query_options
from wardcast.cli.output import print_json, print_note, print_table, sanitise_for_terminal
from wardcast.phrases import phrase_count

if TYPE_CHECKING:
    from wardcast.app.questions.treatment_plans import PlanReport
    from wardcast.reasoning.plans.results import PlanComparison


def plans(
    model: options.ModelArgument,
    files: Annotated[list[Path] | None, Argument(help="A cohort's tables or events, to average over.")] = None,
    plan: Annotated[
        list[str] | None, Option(help='Such as "drug=no until marker=high, then drug=yes". Repeatable.')
    ] = None,
    versus: Annotated[str, Option(metavar="PLAN", help="Give each plan's difference from this one.")] = "natural",
    patient: Annotated[
        str | None, Option(metavar="ID", help="Only this patient of the files, from their latest findings.")
    ] = None,
    evidence: query_options.HardEvidence = None,
    outcome: Annotated[str | None, Option(help="Only this outcome.")] = None,
    horizon: Annotated[str | None, Option(help="Stop at this horizon. By default, at the last.")] = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Give the risk over time under plans of treatment, by the g-formula."""
    from wardcast.app.questions.treatment_plans import compare_plans

    report = compare_plans(
        model,
        plan or (),
        files or (),
        versus=versus,
        patient=patient,
        evidence=query_options.parse_assignments(evidence),
        outcome=outcome,
        horizon=horizon,
        site_file=site,
        encoding=encoding,
    )
    if as_json:
        print_json(report)
        return
    if files:
        episodes = phrase_count(report.episodes, "episode")
        print(f"From the findings at {report.as_of}." if report.as_of else f"The mean of {episodes}.")
    _print_curves(report.comparison)
    _print_checks(report)
    print_note(*report.list_doubts(), *report.list_assumptions())


def _print_curves(comparison: "PlanComparison") -> None:
    print(sanitise_for_terminal(f"Differences are from: {comparison.comparator}"), end="\n\n")
    rows = []
    for curve in comparison.curves:
        for step, point in enumerate(curve.points):
            names = ("", "") if step else (curve.outcome, curve.plan)
            risk = "unsupported" if point.probability is None else _format_risk(point.probability)
            difference = [_format_risk(point.difference, "+"), _format_interval(point.difference_interval, "+")]
            rows.append(
                [*names, point.after, risk, _format_interval(point.interval), *difference, f"{point.adherence:.1%}"]
            )
    print_table(["outcome", "plan", "by", "risk", "90% interval", "difference", "90% interval", "adherence"], rows)


def _print_checks(report: "PlanReport") -> None:
    if not report.checks:
        return
    print()
    rows = [
        [
            check.outcome,
            check.after,
            _format_risk(check.natural),
            _format_risk(check.observed),
            _format_interval(check.observed_interval),
            check.agrees,
        ]
        for check in report.checks
    ]
    print_table(["outcome", "by", "natural course", "observed", "90% interval", "agrees"], rows)


def _format_risk(risk: float | None, sign: str = "") -> str:
    return "" if risk is None else f"{risk:{sign}.4f}"


def _format_interval(interval: tuple[float, float] | None, sign: str = "") -> str:
    return " to ".join(_format_risk(end, sign) for end in interval or ())
