"""The commands that work on a cohort: fit, predict, validate and two-level."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from wardcast.app.workflows.output_files import write_csv, write_text
from wardcast.cli import options, query_options
from wardcast.cli.alert_burden import print_alert_burden
from wardcast.cli.output import as_plain_json, print_json, print_note, print_table
from wardcast.cli.progress import show_progress
from wardcast.errors import WardcastError
from wardcast.method_names import ClassifierName
from wardcast.records.times import format_duration, format_instant, parse_duration, wall_clock_time

ModelArgument = Annotated[str, Argument(help=options.MODEL_HELP)]
Oversample = Annotated[bool, Option("--oversample", help="Repeat the classifier's rarer classes, in training only.")]
_REASONS_SHOWN = 10


def fit(
    model: ModelArgument,
    files: options.Files,
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    first: options.FirstDuration = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Fit a model from its priors up, on events or a cohort's table."""
    from wardcast.app.workflows.study_data import open_study_data
    from wardcast.ingest.files.summary import summarise_input
    from wardcast.records.facts import Fact
    from wardcast.shipped import load_model_source
    from wardcast.studies.cohort import find_unrecorded_variables
    from wardcast.versions.fitted_folder import check_destination, write_folder

    source, limit = load_model_source(model, with_parameters=False), options.parse_first_duration(first)
    check_destination(output)
    with show_progress() as report, open_study_data(source, files, site, encoding, report) as read:
        seen = set[str]()

        def patients() -> Iterator[tuple[str, list[Fact]]]:
            for patient, facts in read.iter_patients():
                seen.update(fact.variable for fact in facts)
                yield patient, facts

        fitted = read.fit(patients(), limit, report)
    if absent := find_unrecorded_variables(source.spec, seen):
        print_note(f"No patient has any record of: {', '.join(absent)}. The fit has learned nothing about them.")
    fitted.origin["left_out"] |= read.count_unread()
    write_folder(fitted, output)
    if as_json:
        counted = summarise_input(read.spool).as_json() | {"unrecorded": absent}
        return print_json({"model": source.spec.name, "output": str(output)} | counted | fitted.origin)
    print(f"Fitted {source.spec.name} on {fitted.origin['episodes']:,} episodes, and wrote {output}.")
    print_table(
        ["interval", "lessons", "positives"], [(name, *n.values()) for name, n in fitted.origin["intervals"].items()]
    )
    return _print_left_out(fitted.origin["left_out"])


def _print_left_out(counts: Mapping[str, int]) -> None:
    if counts:
        print()
        print_table(["left out", "count"], sorted(counts.items(), key=lambda item: -item[1]))


def _note_rows_without_risk(places: Sequence[str], reasons: Sequence[str]) -> list[dict[str, Any]]:
    """Print the commonest reasons that rows have no risk. Return every such row's number, place and reason."""
    rows = [{"row": row, "where": places[row], "reason": reason} for row, reason in enumerate(reasons) if reason]
    counts = Counter(filter(None, reasons))
    if rows:
        print_note(f"No risk for {len(rows):,} of {len(reasons):,} rows:")
    for reason, count in counts.most_common(_REASONS_SHOWN):
        others = f" and {count - 1:,} more" if count > 1 else ""
        print_note(f"  {places[reasons.index(reason)]}{others}: {reason}")
    if len(counts) > _REASONS_SHOWN:
        print_note(f"  Other reasons: {len(counts) - _REASONS_SHOWN:,}. --json lists them all.")
    return rows


def predict(
    model: ModelArgument,
    table: Annotated[Path, Argument(help="A CSV file with a column for each variable.")],
    output: query_options.OutputFile,
    do: Annotated[list[str] | None, Option(metavar="TREATMENT=VALUE", help="Set this for all. Repeatable.")] = None,
    intervals: Annotated[bool, Option("--intervals", help="Add each risk's 90% interval.")] = False,
    curve: Annotated[bool, Option("--curve", help="Give every step up to the last horizon.")] = False,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Write the risks for each row of a cohort's table."""
    from wardcast.app.workflows.input_files import load_visits
    from wardcast.reasoning.treatments import treatment_assumption
    from wardcast.shipped import load_model_source
    from wardcast.studies.predict import predict as predictions

    version = load_model_source(model).first_version()
    visits, absent = load_visits(version.model, table, site, encoding)
    found = list(predictions(version, visits, absent, query_options.parse_assignments(do), every_step=curve))
    rows, risks = [], defaultdict[tuple[str, str], list[float]](list)
    for one in found:
        ends = [*(one.point.interval if one.point else ("", ""))] * intervals
        rows.append([*one[:3], one.point.probability if one.point else "", *ends, *[one.unsupported] * bool(do)])
        risks[one.outcome, one.horizon] += [one.point.probability] if one.point else []
    write_csv(
        output,
        ["row", "outcome", "horizon", "risk", *["low", "high"] * intervals, *["unsupported"] * bool(do)],
        rows,
        protected_paths=[table],
    )
    reasons = {prediction.row: prediction.reason for prediction in found}
    no_risk = _note_rows_without_risk([visit.where for visit in visits], list(reasons.values()))
    unsupported = len({prediction.row for prediction in found if prediction.unsupported})
    reading = {"causal": version.model.spec.causal, "assumption": treatment_assumption(version.model)} if do else {}
    if do:
        print_note(treatment_assumption(version.model))
    if unsupported:
        print_note(f"For {unsupported:,} rows, no data supports that treatment. The column `unsupported` says why.")
    means = [{"outcome": name, "horizon": horizon, "risk": fmean(own)} for (name, horizon), own in risks.items() if own]
    if as_json:
        counted = {"rows": len(visits), "absent_columns": absent, "uncovered": len(no_risk), "no_risk": no_risk}
        counted |= {"unsupported": unsupported, **reading}
        return print_json({"model": version.model.name, "output": str(output), **counted, "mean_risks": means})
    print(f"Wrote the risks of {len(visits) - len(no_risk):,} rows to {output}.")
    return print_table(["outcome", "horizon", "mean risk"], [list(own.values()) for own in means])


def validate(
    model: ModelArgument,
    files: options.Files,
    output: Annotated[Path, Option("--output", "-o", help="The report to write: .html, or .json.")],
    folds: Annotated[
        int | None, Option(min=2, max=100, help="Cross-validate. A model that is not fitted gets 5.")
    ] = None,
    at: Annotated[str | None, Option(help="Judge the risks given this long into an episode, such as 2y.")] = None,
    first: options.FirstDuration = None,
    resamples: Annotated[int, Option(min=20, max=10_000, help="For the bootstrap intervals.")] = 200,
    flat: Annotated[bool, Option("--flat-priors", help="Cross-validate without the stated priors.")] = False,
    two_level: Annotated[
        ClassifierName | None, Option(case_sensitive=False, help="Also report the two-level framework.")
    ] = None,
    oversample: Oversample = False,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Write a validation report: of a fitted model on other patients, or cross-validated by patient."""
    from dataclasses import replace

    from wardcast.app.workflows.study_data import open_study_data
    from wardcast.authoring.elicitation.priors import remove_outcome_priors
    from wardcast.ingest.files.summary import summarise_input
    from wardcast.reports import render_report
    from wardcast.shipped import load_model_source
    from wardcast.studies import checklists
    from wardcast.studies.validate import ValidationPlan
    from wardcast.studies.validate import validate as judged

    if output.suffix.lower() not in ("", ".html", ".htm", ".json"):
        raise WardcastError(f"A report is HTML or JSON, so end {output.name} with .html or .json.")
    source, limit = load_model_source(model), options.parse_first_duration(first)
    source = replace(source, spec=remove_outcome_priors(source.spec)) if flat else source
    plan = ValidationPlan(
        folds or 5,
        None if at is None else parse_duration(at),
        resamples,
        two_level,
        oversample,
        limit,
    )
    with show_progress() as report, open_study_data(source, files, site, encoding, report) as read:
        patients, given = read.load_patients(), None if folds or flat else source.fitted
        fitted = given or read.fit(patients, limit)
        found = judged(
            fitted,
            patients,
            read.now,
            replace(plan, closed=read.is_closed_cohort, unanswered=read.undated_rows.unanswered_by_patient),
            None if given else lambda own: read.fit(own, limit).version,
            report,
        )
    found.left_out_reasons.update(read.count_unread())
    if read.spool.refused_count:
        found.warnings.append(
            f"{read.spool.refused_count:,} events or rows were refused, in whole or in part. `wardcast check` lists them."
        )
    items = {
        "tripod": checklists.build_tripod_checklist(fitted.version.model, found),
        "probast": checklists.build_probast_checklist(fitted.version.model, found),
    }
    content = as_plain_json(found) | as_plain_json(items) | summarise_input(read.spool).as_json()
    if output.suffix.lower() == ".json":
        write_text(output, f"{msgspec.json.encode(content).decode()}\n", protected_paths=files)
    else:
        cohort, written = ", ".join(file.name for file in files), format_instant(wall_clock_time())[:10]
        write_text(
            output,
            render_report("validation.html", found=found, cohort=cohort, written=written, **items),
            protected_paths=files,
        )
    print_note(*(f"Warning: {own}" for own in found.warnings))
    if as_json:
        return print_json(content)
    print(f"Wrote {output}: {found.design}, on {found.patients:,} patients.")
    rows: list[list[Any]] = []
    for one in found.results:
        for name, own in {found.model: one.model, **one.others}.items():
            values = [
                figure and figure.value
                for figure in (own.auc, own.c_index, own.brier, own.observed_expected, own.slope)
            ]
            rows.append([f"{one.outcome} {one.horizon}", name, *values])
    print_table(["risk", "model", "AUC", "C-index", "Brier", "observed/expected", "slope"], rows)
    _print_left_out(found.left_out_reasons)
    return print_alert_burden(found.alerts)


def two_level(
    model: ModelArgument,
    files: options.Files,
    patients: Annotated[Path, Option(help="A table of the patients whose therapies are to be ranked.")],
    output: query_options.OutputFile,
    classifier: Annotated[ClassifierName, Option(case_sensitive=False)] = "forest",
    oversample: Oversample = False,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Fit the two-level framework on a cohort, and order each new patient's therapies by risk."""
    from wardcast.app.workflows.input_files import load_visits
    from wardcast.app.workflows.study_data import open_study_data
    from wardcast.reasoning.treatments import treatment_assumption
    from wardcast.shipped import load_model_source
    from wardcast.studies.cohort import LandmarkCohort
    from wardcast.studies.predict import build_visit_features
    from wardcast.studies.two_level import TwoLevelEncoder, TwoLevelModel

    source = load_model_source(model, with_parameters=False)
    if len(source.spec.outcomes) > 1:
        raise WardcastError("Two levels need a model with one outcome.")
    with show_progress() as report, open_study_data(source, files, site, encoding, report) as read:
        version = read.fit(known := read.load_patients()).version
        cohort, [outcome] = LandmarkCohort.at_slice(version.model, known, read.now, 0), source.spec.outcomes
    usable, columns = cohort.usable[outcome], TwoLevelEncoder(version.model, outcome)
    past = cohort.build_feature_batch(version.model, usable).findings, cohort.follow_ups[outcome].select(usable)
    levels, rows = TwoLevelModel.fit(columns, *past, classifier, oversample=oversample), []
    visits, absent = load_visits(version.model, patients, site, encoding)
    moments, reasons = build_visit_features(version, visits, absent)
    covered = [row for row, reason in enumerate(reasons) if not reason]
    for row in covered:
        horizon, ranked = levels.rank_therapies(moments.findings[row])
        rows += [
            [row, format_duration(horizon), rank, *one[:2], " ".join(one.unsupported)]
            for rank, one in enumerate(ranked, start=1)
        ]
    write_csv(
        output, ["row", "horizon", "rank", "therapy", "risk", "unsupported"], rows, protected_paths=[*files, patients]
    )
    no_risk = _note_rows_without_risk([visit.where for visit in visits], reasons)
    left_out = dict(cohort.left_out) | read.count_unread()
    assumption = treatment_assumption(version.model)
    print_note(assumption)
    if as_json:
        counted = {"rows": len(covered), "no_risk": no_risk, "left_out": left_out}
        return print_json(counted | {"output": str(output), "causal": source.spec.causal, "assumption": assumption})
    print(f"Wrote the risks of {len(covered):,} patients to {output}, by therapy and from the lowest up.")
    return _print_left_out(left_out)
