"""The commands that work on a cohort: `fit`, `predict`, `validate` and `two-level`.

In what they print, an *episode* is one period in which a patient is at risk, a *lesson* is a labelled training example,
and an *interval* of `fit` is the time from one horizon to the next.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from wardcast.cli import options, query_options
from wardcast.cli.alert_burden import print_alert_burden
from wardcast.cli.audit import print_comparisons, print_fairness, print_summary
from wardcast.cli.output import print_json, print_note, print_table
from wardcast.method_names import ClassifierName
from wardcast.phrases import phrase_count
from wardcast.records.times import parse_duration

if TYPE_CHECKING:
    from wardcast.app.workflows.prediction.table_features import RowWithoutRisk
    from wardcast.studies.validation.results import ValidationReport

Oversample = Annotated[bool, Option("--oversample", help="Repeat the classifier's rarer classes, in training only.")]


def fit(
    model: options.ModelArgument,
    files: options.Files,
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    first: options.FirstDuration = None,
    like: Annotated[
        list[str] | None,
        Option(
            metavar="FIT",
            help="Keep the cuts and interaction tables of this fitted folder or shipped model. Repeat it to join those "
            "of several hospitals.",
        ),
    ] = None,
    labels: options.LabelSource = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Fit a model from its priors up, on events or a cohort's table, and check it by cross-validation."""
    from wardcast.app.workflows.fitting import fit_files

    limit = options.parse_first_duration(first)
    result = fit_files(
        model,
        files,
        output,
        first=limit,
        like=like,
        labels=labels,
        site_file=site,
        encoding=encoding,
    )
    name = result.fitted.version.model.name
    origin = result.fitted.origin
    if as_json:
        input_counts = {**result.input_summary.as_json(), "unrecorded": result.unrecorded_variables}
        print_json({"model": name, "output": str(output), **input_counts, **origin})
        return
    print(f"Fitted {name} on {phrase_count(origin['episodes'], 'episode')}, and wrote {output}.")
    for label_report in origin.get("labels", ()):
        print(label_report["text"])
    _print_intervals(origin)
    _print_left_out(origin["left_out"])


def predict(
    model: options.ModelArgument,
    table: Annotated[Path, Argument(help="A table with a column for each variable.")],
    output: query_options.OutputFile,
    do: Annotated[list[str] | None, Option(metavar="TREATMENT=VALUE", help="Set this for all. Repeatable.")] = None,
    versus: Annotated[
        list[str] | None,
        Option(metavar="TREATMENT=VALUE", help="Compare --do with this. By default, with each row's own treatment."),
    ] = None,
    intervals: Annotated[bool, Option("--intervals", help="Add each risk's 90% interval.")] = False,
    curve: Annotated[bool, Option("--curve", help="Give every step up to the last horizon.")] = False,
    ids: options.IdColumns = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Write the risks for each row of a cohort's table."""
    from wardcast.app.workflows.prediction.risks import predict_table

    treatments = query_options.parse_assignments(do)
    result = predict_table(
        model,
        table,
        treatments=treatments,
        versus=query_options.parse_assignments(versus),
        every_step=curve,
        intervals=intervals,
        ids=ids or (),
        site_file=site,
        encoding=encoding,
    )
    result.write(output)
    _note_rows_without_risk(result.rows_without_risk, result.row_count)
    print_note(*result.describe_cautions())
    if result.assumption:
        print_note(result.assumption)
    print_note(*result.describe_unsupported_rows())
    mean_risks = result.compute_mean_risks()
    mean_differences = result.mean_differences
    if not as_json:
        scored_rows = phrase_count(result.row_count - len(result.rows_without_risk), "row")
        print(f"Wrote the risks of {scored_rows} to {output}.")
        print_table(["outcome", "horizon", "mean risk"], mean_risks)
        if mean_differences:
            comparator = f"mean risk with {', '.join(versus)}" if versus else "mean risk as recorded"
            difference = "mean effect" if result.model.spec.causal else "mean difference"
            print()
            print_table(["outcome", "horizon", comparator, difference, "90% interval"], mean_differences)
        return
    causality = {"causal": result.model.spec.causal, "assumption": result.assumption} if treatments else {}
    print_json(
        {
            "model": result.model.name,
            "output": str(output),
            "rows": result.row_count,
            "absent_columns": result.absent_variables,
            "uncovered": len(result.rows_without_risk),
            "no_risk": [row._asdict() for row in result.rows_without_risk],
            "unsupported": result.count_unsupported_rows(),
            "cautions": result.count_cautions(),
            **causality,
            "mean_risks": [mean._asdict() for mean in mean_risks],
            **({"mean_differences": [mean._asdict() for mean in mean_differences]} if treatments else {}),
        }
    )


def validate(
    model: options.ModelArgument,
    files: options.Files,
    output: Annotated[Path, Option("--output", "-o", help="The report to write: .html, or .json.")],
    compare: Annotated[
        list[str] | None,
        Option(
            metavar="SCORE",
            help="Judge a score in use beside the model: a column, an Observation's code or name, or a defined score "
            "such as news2. Add any of ,threshold=5 ,worse=low ,holds=12h ,known=24h ,scale=probability. Repeatable.",
        ),
    ] = None,
    threshold: Annotated[
        float | None, Option(help="The risk at which to judge the model's alerts, in place of the model file's.")
    ] = None,
    folds: Annotated[
        int | None, Option(min=2, max=100, help="Cross-validate. A model that is not fitted gets 5.")
    ] = None,
    leave_out_site: Annotated[
        str | None, Option(metavar="COLUMN", help="Judge each site in this column by a fit of the other sites.")
    ] = None,
    leave_out_input: Annotated[
        bool, Option("--leave-out-input", help="Judge each of FILES, as one site, by a fit of the others.")
    ] = False,
    at: Annotated[str | None, Option(help="Judge the risks given this long into an episode, such as 2y.")] = None,
    first: options.FirstDuration = None,
    resamples: Annotated[int, Option(min=20, max=10_000, help="For the bootstrap intervals.")] = 200,
    flat: Annotated[bool, Option("--flat-priors", help="Cross-validate without the stated priors.")] = False,
    two_level: Annotated[
        ClassifierName | None, Option(case_sensitive=False, help="Also report the two-level framework.")
    ] = None,
    oversample: Oversample = False,
    labels: options.LabelSource = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Write a validation report: of a fitted model on other patients, or cross-validated by patient."""
    from wardcast.app.workflows.validation import check_report_name, validate_files

    check_report_name(output)
    result = validate_files(
        model,
        files,
        compare=compare or (),
        threshold=threshold,
        folds=folds,
        leave_out_site=leave_out_site,
        leave_out_input=leave_out_input,
        first=options.parse_first_duration(first),
        landmark=None if at is None else parse_duration(at),
        resamples=resamples,
        flat_priors=flat,
        two_level=two_level,
        oversample=oversample,
        labels=labels,
        site_file=site,
        encoding=encoding,
    )
    result.write(output)
    report = result.report
    print_note(*(f"Warning: {warning}" for warning in report.warnings))
    if as_json:
        print_json(result.as_json())
        return
    print(f"Wrote {output}: {report.design}, on {phrase_count(report.patients, 'patient')}.")
    for label_report in report.labels:
        print(label_report.text)
    print_summary(report)
    print_comparisons(report)
    print_fairness(report)
    _print_performance(report)
    _print_sites(report)
    _print_trajectory(report)
    _print_left_out(report.left_out_reasons)
    print_alert_burden(report.alerts)


def two_level(
    model: options.ModelArgument,
    files: options.Files,
    patients: Annotated[Path, Option(help="A table of the patients whose therapies are to be ranked.")],
    output: query_options.OutputFile,
    classifier: Annotated[
        ClassifierName, Option(case_sensitive=False, help="The first level, which sorts patients by horizon.")
    ] = "forest",
    oversample: Oversample = False,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Fit the two-level framework on a cohort, and order each new patient's therapies by risk."""
    from wardcast.app.workflows.therapy_ranking import rank_therapies

    summary = rank_therapies(
        model,
        files,
        patients,
        output,
        classifier=classifier,
        oversample=oversample,
        site_file=site,
        encoding=encoding,
    )
    _note_rows_without_risk(summary.rows_without_risk, summary.ranked_count + len(summary.rows_without_risk))
    print_note(summary.assumption)
    if as_json:
        print_json(
            {
                "rows": summary.ranked_count,
                "no_risk": [row._asdict() for row in summary.rows_without_risk],
                "left_out": summary.left_out,
                "output": str(output),
                "causal": summary.is_causal,
                "assumption": summary.assumption,
            }
        )
        return
    ranked_patients = phrase_count(summary.ranked_count, "patient")
    print(f"Wrote the risks of {ranked_patients} to {output}, by therapy and from the lowest up.")
    _print_left_out(summary.left_out)


def _print_intervals(origin: Mapping[str, Any]) -> None:
    """Print what each of a fit's intervals learned from, and how it did in cross-validation."""
    rows = []
    for interval, counts in origin["intervals"].items():
        figures = [origin["cross_validation"][interval][name] for name in ("auroc", "slope")]
        rows.append([interval, counts["lessons"], counts["positives"], *map(_format_estimate, figures)])
    print_table(["interval", "lessons", "positives", "held-out AUROC", "held-out slope"], rows)
    if groups := origin.get("groups"):
        rows = [
            [
                group["outcome"],
                group["group"],
                _format_estimate(group["auroc"]),
                "the group's rate" if group["falls_back"] else "their own risk",
            ]
            for group in groups
        ]
        print()
        print_table(["outcome", "group", "held-out AUROC", "patients are given"], rows)


def _format_estimate(figure: Mapping[str, float] | None) -> str | None:
    return "{value:.3f} ({low:.2f} to {high:.2f})".format(**figure) if figure else None


def _print_performance(report: "ValidationReport") -> None:
    """Print the main figures of each outcome and horizon, for the model, its subgroups and its rivals."""
    rows = []
    for result in report.results:
        subgroups = {f"  in {name}": metrics for name, metrics in result.subgroups.items()}
        for name, metrics in {report.model: result.model, **subgroups, **result.others}.items():
            figures = (metrics.auc, metrics.c_index, metrics.brier, metrics.observed_expected, metrics.slope)
            values = [figure.value if figure else None for figure in figures]
            rows.append([f"{result.outcome} {result.horizon}", name, *values])
    print_table(["risk", "model", "AUC", "C-index", "Brier", "observed/expected", "slope"], rows)


def _print_sites(report: "ValidationReport") -> None:
    """Print how the model did at each site that was left out."""
    rows = []
    for result in report.results:
        for site, metrics in result.sites.items():
            auc = metrics.auc and f"{metrics.auc.value:.3f} ({metrics.auc.low:.2f} to {metrics.auc.high:.2f})"
            figures = (metrics.c_index, metrics.observed_expected, metrics.slope)
            values = [figure.value if figure else None for figure in figures]
            rows.append([f"{result.outcome} {result.horizon}", site, metrics.episodes, metrics.events, auc, *values])
    if rows:
        print()
        print_table(
            ["risk", "site left out", "episodes", "events", "AUC", "C-index", "observed/expected", "slope"], rows
        )


def _print_trajectory(report: "ValidationReport") -> None:
    """Print how well the hidden nodes forecast their measurements, beside the simple rules."""
    from wardcast.studies.validation.trajectory_forecasts import ALL_TRACKED_NODES, METHODS

    rows = [
        [result.horizon, *(brier.value if brier else None for brier in result.brier.values())]
        for result in report.trajectory
        if result.node == ALL_TRACKED_NODES
    ]
    if rows:
        print("\nThe Brier score of the hidden nodes' forecast of later measurements. Lower is better.")
        print_table(["ahead", *METHODS], rows)


def _print_left_out(count_by_reason: Mapping[str, int]) -> None:
    """Print why patients, events or files were not used, the commonest reason first."""
    if count_by_reason:
        print()
        print_table(["left out", "count"], Counter(count_by_reason).most_common())


def _note_rows_without_risk(rows: Sequence["RowWithoutRisk"], row_count: int) -> None:
    from wardcast.app.workflows.prediction.table_features import describe_rows_without_risk

    print_note(*describe_rows_without_risk(rows, row_count, "--json"))
