"""The commands that start a model: `model init` from data, `elicit` from experts, and `learn` for a bare network."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from wardcast.app.workflows.output_files import as_plain_json
from wardcast.cli import options, query_options
from wardcast.cli.output import print_arc_probabilities, print_dicts, print_json, print_note, print_result, print_table
from wardcast.errors import WardcastError
from wardcast.method_names import StructureMethodOrAverage, StructurePriorName, StructureScoreName
from wardcast.phrases import phrase_count
from wardcast.records.times import parse_duration

if TYPE_CHECKING:
    from wardcast.app.workflows.structure_averaging import AveragingSummary
    from wardcast.authoring.elicitation.pools import OpinionPool

TableFile = Annotated[Path, Argument(help="A table with a row for each patient or visit.")]
IgnoredColumns = Annotated[
    list[str] | None, Option("--ignore", metavar="COLUMN", help="Leave a column out. Repeatable.")
]
_BINS_HELP = "How many states a number is cut into, at its quantiles."


class ParameterEstimator(StrEnum):
    """How tables are learned: by maximum likelihood, with a Dirichlet prior, or by expectation-maximisation."""

    MLE = "mle"
    BAYES = "bayes"
    EM = "em"


def init(
    files: Annotated[list[Path], Argument(help="A table with a row for each patient or visit, or files of events.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The model file to write. By default it is printed.")
    ] = None,
    outcome: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME:]COLUMN[=VALUE]",
            help="Repeat for outcomes that compete. For events, give one: sepsis, say, or a code or a name in them.",
        ),
    ] = None,
    follow_up: Annotated[
        str | None, Option(metavar='"COLUMN (days)"', help="The time to the event or last contact.")
    ] = None,
    horizon: Annotated[list[str] | None, Option(help="Such as 5y. Repeatable.")] = None,
    step: Annotated[str | None, Option(help="The time step, such as 1y. For events it is 1h by default.")] = None,
    treatment: Annotated[list[str] | None, Option(metavar="COLUMN", help="A treatment. Repeatable.")] = None,
    causal: Annotated[
        bool,
        Option("--causal", help="State that treatment was randomised, or that the columns hold every confounder."),
    ] = False,
    patient: Annotated[str | None, Option(metavar="COLUMN", help="What names a patient.")] = None,
    visit: Annotated[str | None, Option(metavar='"COLUMN (days)"', help="When a row's visit was.")] = None,
    only: Annotated[list[str] | None, Option(metavar="COLUMN=VALUE", help="Keep only such rows.")] = None,
    ignore: IgnoredColumns = None,
    structure: Annotated[
        StructureMethodOrAverage | None,
        Option(help="Learn the arcs or average over them, for a table without follow-up."),
    ] = None,
    bins: Annotated[int | None, Option(min=2, max=20, help=f"{_BINS_HELP} By default, 7 to 14.")] = None,
    episode: Annotated[
        str | None, Option(metavar="STAY", help="For events: icu_stay, hospital_stay or emergency_stay.")
    ] = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Draft a model file from a cohort's table, or an hourly one from FHIR, HL7 v2 or tables of events."""
    from wardcast.app.workflows.drafting import draft_model_file
    from wardcast.ingest.tables.sheets.model_draft import DraftOptions

    draft_options = DraftOptions(
        outcomes=outcome or [],
        follow_up=follow_up,
        patient=patient,
        visit=visit,
        only=query_options.parse_assignments(only),
        treatments=treatment or [],
        ignored_columns=ignore or [],
        horizons=sorted({parse_duration(text) for text in horizon or ()}),
        step=parse_duration(step) if step else None,
        structure=structure,
        bins=bins,
        causal=causal,
    )
    draft = draft_model_file(files, draft_options, output, encoding, episode=episode, site_file=site)
    print_note(*draft.notes)
    print_result(
        as_json,
        {"output": output and str(output), "text": draft.text, "notes": draft.notes},
        f"Wrote {output}. Read it before you fit it." if output else draft.text.rstrip(),
    )


def elicit(
    sheet: Annotated[Path, Argument(help="A table with a row for each expert and quantity.")],
    model: Annotated[str | None, Option(help="The model that the priors are for.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="The model file to write, with those priors.")] = None,
    report: Annotated[Path | None, Option(help="The HTML report to write.")] = None,
    family: Annotated[str, Option(help="The distribution to fit to every answer, such as gamma.")] = "best",
    strength: Annotated[float, Option(min=0.01, help="The prior's sample size, where experts described values.")] = 10,
    cohort: Annotated[Path | None, Option(help="Fit on this with informative and flat priors, and compare.")] = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Fit and pool experts' limits and quartiles, and write them into a model file as priors."""
    from wardcast.app.workflows.elicitation import elicit_priors

    result = elicit_priors(
        sheet,
        model=model,
        output=output,
        report=report,
        family=family,
        strength=strength,
        cohort=cohort,
        encoding=encoding,
    )
    if as_json:
        pools = [
            {**_summarise_pool(pool), "experts": pool.experts, "prior": result.prior_rows.get(pool.quantity)}
            for pool in result.pools
        ]
        print_json(as_plain_json({"pools": pools, "left_out": result.left_out, "comparison": result.comparison}))
        return
    print_dicts([_summarise_pool(pool) for pool in result.pools])
    if result.comparison:
        print()
        print_table(["outcome", "horizon", "informative", "flat", "mean difference", "largest"], result.comparison)


def _summarise_pool(pool: "OpinionPool") -> dict[str, object]:
    """Return a pool's median and 90% range, and how far its experts agree on the family and on the values."""
    commonest_family, expert_count = pool.commonest
    return {
        "quantity": str(pool.quantity),
        "q05": pool.quantile(0.05),
        "q50": pool.quantile(0.5),
        "q95": pool.quantile(0.95),
        "concordance": f"{commonest_family} {expert_count}/{len(pool.experts)}",
        "overlap": pool.overlap,
    }


def learn(
    table: TableFile,
    output: Annotated[
        Path, Option("--output", "-o", help="The network to write: .bif, .xmlbif, .net or .xdsl. For mcmc, .json.")
    ],
    structure: Annotated[
        StructureMethodOrAverage, Option(help="How to find the arcs. mcmc averages over them.")
    ] = "bic",
    parameters: Annotated[
        ParameterEstimator, Option(case_sensitive=False, help="How to find the tables.")
    ] = ParameterEstimator.EM,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The class, for naive, tan and --blanket.")] = None,
    tier: Annotated[
        list[str] | None, Option(metavar="A,B", help="No arc runs to an earlier tier. Repeat in order.")
    ] = None,
    require: Annotated[list[str] | None, Option(metavar="PARENT:CHILD", help="An arc to keep. Repeatable.")] = None,
    forbid: Annotated[list[str] | None, Option(metavar="PARENT:CHILD", help="An arc to rule out. Repeatable.")] = None,
    most_parents: Annotated[int, Option(min=1, max=20, help="How many parents a node may have.")] = 3,
    bootstrap: Annotated[int, Option(min=0, max=10_000, help="Resamples, for each arc's confidence.")] = 0,
    blanket: Annotated[bool, Option("--blanket", help="Keep only the target's Markov blanket.")] = False,
    ignore: IgnoredColumns = None,
    bins: Annotated[int, Option(min=2, max=20, help=_BINS_HELP)] = 4,
    score: Annotated[StructureScoreName | None, Option(help="For mcmc. By default, bdeu.")] = None,
    sample_size: Annotated[float | None, Option(help="For mcmc, the cases that bdeu's prior is worth: 3.")] = None,
    prior: Annotated[StructurePriorName | None, Option(help="For mcmc, over graphs. By default, sparse.")] = None,
    sweeps: Annotated[
        int | None, Option(min=16, max=100_000, help="For mcmc, the most that a chain may take. By default, 8,192.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="For mcmc. By default, 0.")] = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Learn a network's arcs and probability tables from a table."""
    from wardcast.app.workflows.network_learning import ArcRules, learn_network

    rules = ArcRules(
        tiers=[text.split(",") for text in tier or ()],
        required=[_parse_arc(text) for text in require or ()],
        forbidden=[_parse_arc(text) for text in forbid or ()],
        most_parents=most_parents,
    )
    sampler_options = {"score": score, "sample_size": sample_size, "prior": prior, "sweeps": sweeps, "seed": seed}
    given: dict[str, Any] = {name: value for name, value in sampler_options.items() if value is not None}
    if structure == "mcmc":
        from wardcast.app.workflows.structure_averaging import average_table

        if bootstrap or blanket or target:
            raise WardcastError("--structure mcmc takes no --bootstrap, --blanket or --target.")
        averaged = average_table(
            table,
            output,
            rules,
            estimator=parameters.value,
            ignored_columns=ignore or (),
            bins=bins,
            encoding=encoding,
            **given,
        )
        _print_average(averaged, output, as_json)
        return
    if given:
        raise WardcastError(f"--{next(iter(given)).replace('_', '-')} is for --structure mcmc.")
    learned = learn_network(
        table,
        output,
        rules,
        method=structure,
        estimator=parameters.value,
        target=target,
        resamples=bootstrap,
        blanket_only=blanket,
        ignored_columns=ignore or (),
        bins=bins,
        encoding=encoding,
    )
    headings = ["parent", "child", "confidence", "reversed"] if bootstrap else ["parent", "child"]
    arcs = [{heading: getattr(arc, heading) for heading in headings} for arc in learned.arcs]
    if as_json:
        print_json({"output": str(output), "nodes": learned.node_names, "arcs": arcs})
        return
    nodes = phrase_count(len(learned.node_names), "node")
    print(f"Learned {nodes} from {phrase_count(learned.case_count, 'row')}, and wrote {output}.")
    print_table(headings, [list(arc.values()) for arc in arcs])


def _print_average(averaged: "AveragingSummary", output: Path, as_json: bool) -> None:
    """Print the arcs' probabilities, and how well the chains agree on them."""
    names = averaged.network.structure.names
    arcs = as_plain_json(averaged.arcs)
    if as_json:
        print_json({"output": str(output), "nodes": names, "arcs": arcs, "sampler": as_plain_json(averaged.sampler)})
        return
    nodes = phrase_count(len(names), "node")
    print(f"Learned {nodes} from {phrase_count(averaged.case_count, 'row')}, and wrote {output}.")
    print(averaged.sampler.describe())
    print_arc_probabilities(arcs)


def _parse_arc(text: str) -> tuple[str, str]:
    if text.count(":") != 1:
        raise WardcastError("Write an arc as PARENT:CHILD.")
    parent, child = text.split(":")
    return parent, child
