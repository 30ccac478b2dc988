"""The commands that start a model: `model init` from a table, `elicit` from experts, and `learn` for a bare network."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from wardcast.app.workflows.output_files import write_text
from wardcast.cli import options, query_options
from wardcast.cli.output import as_plain_json, print_json, print_note, print_result, print_table
from wardcast.cli.progress import show_progress
from wardcast.errors import WardcastError
from wardcast.method_names import StructureMethodName
from wardcast.records.times import parse_duration

TableFile = Annotated[Path, Argument(help="A CSV file with a row for each patient or visit.")]
IgnoredColumns = Annotated[
    list[str] | None, Option("--ignore", metavar="COLUMN", help="Leave a column out. Repeatable.")
]
Bins = Annotated[int, Option(min=2, max=20, help="How many states a number is cut into, at its quantiles.")]


class ParameterEstimator(StrEnum):
    MLE = "mle"
    BAYES = "bayes"
    EM = "em"


def init(
    table: TableFile,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The model file to write. By default it is printed.")
    ] = None,
    outcome: Annotated[
        list[str] | None, Option(metavar="[NAME:]COLUMN[=VALUE]", help="Repeat for events that compete.")
    ] = None,
    follow_up: Annotated[
        str | None, Option(metavar='"COLUMN (days)"', help="The time to the event or last contact.")
    ] = None,
    horizon: Annotated[list[str] | None, Option(help="Such as 5y. Repeatable.")] = None,
    step: Annotated[str | None, Option(help="The length of one hazard, such as 1y.")] = None,
    treatment: Annotated[list[str] | None, Option(metavar="COLUMN", help="A treatment. Repeatable.")] = None,
    causal: Annotated[
        bool,
        Option("--causal", help="State that treatment was randomised, or that the columns explain it."),
    ] = False,
    patient: Annotated[str | None, Option(metavar="COLUMN", help="What names a patient.")] = None,
    visit: Annotated[str | None, Option(metavar='"COLUMN (days)"', help="When a row's visit was.")] = None,
    only: Annotated[list[str] | None, Option(metavar="COLUMN=VALUE", help="Keep only such rows.")] = None,
    ignore: IgnoredColumns = None,
    structure: Annotated[
        StructureMethodName | None, Option(help="Learn the arcs, for a table without follow-up.")
    ] = None,
    bins: Bins = 7,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Draft a model file from a cohort's table, cuts included."""
    from wardcast.app.workflows.input_files import read_sheet
    from wardcast.ingest.tables.sheets.model_draft import DraftOptions, ModelDraft
    from wardcast.versions.model import Model

    if output and output.exists():
        raise WardcastError(f"{output} exists, and may hold your edits. Choose another name.")
    horizons, length = sorted(set(map(parse_duration, horizon or ()))), parse_duration(step) if step else None
    wishes = DraftOptions(
        outcome or [],
        follow_up,
        patient,
        visit,
        query_options.parse_assignments(only),
        treatment or [],
        ignore or [],
        horizons,
        length,
        structure,
        bins,
        causal,
    )
    draft = ModelDraft(read_sheet(table, encoding), wishes)
    Model(text := draft.render((output or table).name.partition(".")[0]), "the draft")
    print_note(*draft.notes)
    if output:
        write_text(output, text)
    print_result(
        as_json,
        {"output": output and str(output), "text": text, "notes": draft.notes},
        f"Wrote {output}. Read it before you fit it." if output else text.rstrip(),
    )


def elicit(
    sheet: Annotated[Path, Argument(help="A CSV file with a row for each expert and quantity.")],
    model: Annotated[str | None, Option(help="The model that the priors are for.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="The model file to write, with those priors.")] = None,
    report: Annotated[Path | None, Option(help="The HTML report to write.")] = None,
    family: Annotated[str, Option(help="Use this family for every expert, and not each one's best.")] = "best",
    strength: Annotated[float, Option(min=0.01, help="Cases that a distribution of values is worth.")] = 10,
    cohort: Annotated[Path | None, Option(help="Fit on this with informative and flat priors, and compare.")] = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Fit and pool experts' limits and quartiles, and write them into a model file as priors."""
    from dataclasses import replace

    from wardcast.app.workflows.input_files import read_sheet
    from wardcast.app.workflows.study_data import open_study_data
    from wardcast.authoring.elicitation import priors
    from wardcast.authoring.elicitation.pools import pool_answers
    from wardcast.ingest.tables.sheets.expert_answers import read_expert_answers
    from wardcast.reports import render_report
    from wardcast.shipped import load_model_source
    from wardcast.studies.prior_comparison import compare_priors
    from wardcast.versions.model import Model

    if (output or cohort) and not model:
        raise WardcastError("--output and --cohort need --model. For the report, use --report.")
    pools, left_out = pool_answers(read_expert_answers(read_sheet(sheet, encoding)), family.casefold())
    print_note(*(f"Left out: {reason}" for reason in left_out))
    if not pools:
        raise WardcastError("No answer is complete.")
    rows, comparison, written = {}, [], {}
    if model:
        source = load_model_source(model)
        rows = priors.build_prior_rows(before := source.first_version().model, pools, strength)
        after = Model(priors.render_model_with_priors(before, rows), "the model with its priors", before.cuts)
        written[output] = after.text
        if cohort:
            with (
                show_progress() as shown,
                open_study_data(
                    replace(source, text=after.text, spec=after.spec), [cohort], None, encoding, shown
                ) as read,
            ):
                patients, flat = (
                    read.load_patients(),
                    replace(read, source=replace(read.source, spec=priors.remove_outcome_priors(after.spec))),
                )
                comparison = compare_priors(read.fit(patients).version, flat.fit(patients).version, patients, read.now)
    written[report] = render_report(
        "elicitation.html", pools=pools, left_out=left_out, rows=rows, comparison=comparison
    )
    for path, text in written.items():
        if path:
            write_text(path, text, protected_paths=[sheet])
    found: list[dict[str, Any]] = [
        {"quantity": str(one.quantity), **{f"q{round(100 * p):02}": one.quantile(p) for p in (0.05, 0.5, 0.95)}}
        | {"concordance": f"{one.commonest[0]} {one.commonest[1]}/{len(one.experts)}", "overlap": one.overlap}
        for one in pools
    ]
    if as_json:
        more = [{"experts": one.experts, "prior": rows.get(one.quantity)} for one in pools]
        return print_json(
            as_plain_json(
                {
                    "pools": [a | b for a, b in zip(found, more, strict=True)],
                    "left_out": left_out,
                    "comparison": comparison,
                }
            )
        )
    print_table(list(found[0]), [list(one.values()) for one in found])
    if comparison:
        print()
        print_table(["outcome", "horizon", "informative", "flat", "mean difference", "largest"], comparison)
    return None


def learn(
    table: TableFile,
    output: Annotated[Path, Option("--output", "-o", help="The network to write: .bif, .xmlbif, .net or .xdsl.")],
    structure: Annotated[StructureMethodName, Option(help="How to find the arcs.")] = "bic",
    parameters: Annotated[
        ParameterEstimator, Option(case_sensitive=False, help="How to find the tables.")
    ] = ParameterEstimator.EM,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The class, for naive, tan and --blanket.")] = None,
    tier: Annotated[
        list[str] | None, Option(metavar="A,B", help="No arc runs to an earlier tier. Repeat in order.")
    ] = None,
    require: Annotated[list[str] | None, Option(metavar="PARENT:CHILD", help="Repeatable.")] = None,
    forbid: Annotated[list[str] | None, Option(metavar="PARENT:CHILD", help="Repeatable.")] = None,
    most_parents: Annotated[int, Option(min=1, max=20)] = 3,
    bootstrap: Annotated[int, Option(min=0, max=10_000, help="Resamples, for each arc's confidence.")] = 0,
    blanket: Annotated[bool, Option("--blanket", help="Keep only the target's Markov blanket.")] = False,
    ignore: IgnoredColumns = None,
    bins: Bins = 4,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Learn a network's arcs and tables from a table."""
    import numpy as np

    from wardcast.app.workflows.input_files import read_sheet
    from wardcast.bayes import search
    from wardcast.bayes.estimation import estimate
    from wardcast.bayes.formats import describe_renamed_identifiers, serialise_network
    from wardcast.bayes.graphs.algorithms import markov_blanket
    from wardcast.bayes.learning.arcs import ArcPair, SearchLimits, arcs_allowed_by_tiers, list_arcs
    from wardcast.ingest.tables.sheets.discretisation import discretise_sheet, tidy_numeric_columns

    if not target and (blanket or structure in ("naive", "tan")):
        raise WardcastError("Name the class with --target.")
    sheet = tidy_numeric_columns(read_sheet(table, encoding)).sheet
    first, left = [sheet.find_heading(target)] if target else [], set(map(sheet.find_heading, ignore or ()))
    nodes, cases = discretise_sheet(
        sheet, list(dict.fromkeys([*first, *(h for h in sheet.columns if h not in left)])), bins
    )

    def named(text: str, mark: str) -> list[str]:
        return [nodes.names[nodes.index(sheet.find_heading(part.strip()))] for part in text.split(mark)]

    def arcs(texts: list[str] | None) -> set[ArcPair]:
        if any(text.count(":") != 1 for text in texts or ()):
            raise WardcastError("Write an arc as PARENT:CHILD.")
        return {(parent, child) for parent, child in (named(text, ":") for text in texts or ())}

    named(target or nodes.names[0], "\0")
    if both := arcs(require) & arcs(forbid):
        raise WardcastError(f"{' -> '.join(min(both))} is both required and forbidden.")
    limits = SearchLimits(
        arcs_allowed_by_tiers(nodes.names, [named(text, ",") for text in tier or ()]) - arcs(forbid),
        arcs(require),
        most_parents,
    )
    found = search.learn(structure, nodes, cases, weights := np.ones(len(cases)), limits)
    confidence = search.arc_confidence(structure, nodes, cases, weights, limits, bootstrap)
    if blanket:
        cases, found = (
            cases[:, [found.index(name) for name in markov_blanket(found, 0).names]],
            markov_blanket(found, 0),
        )
    write_text(
        output,
        serialise_network(output, found, estimate(found, cases, parameters.value).tables),
        protected_paths=[table],
    )
    if note := describe_renamed_identifiers(output, found):
        print_note(note)
    rows = [
        [a, b, *[confidence.get((a, b), 0.0), confidence.get((b, a), 0.0)] * bool(bootstrap)]
        for a, b in sorted(list_arcs(found))
    ]
    headings = ["parent", "child", *["confidence", "reversed"] * bool(bootstrap)]
    if as_json:
        return print_json(
            {
                "output": str(output),
                "nodes": found.names,
                "arcs": [dict(zip(headings, row, strict=True)) for row in rows],
            }
        )
    print(f"Learned {len(found.nodes)} nodes from {len(cases):,} rows, and wrote {output}.")
    return print_table(headings, rows)
