"""The commands that give posteriors: `query`, `diagnose` and `bounds`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from wardcast.cli import options, query_options
from wardcast.cli.output import print_dicts, print_json, print_result, print_table
from wardcast.errors import WardcastError
from wardcast.phrases import phrase_count

if TYPE_CHECKING:
    from wardcast.app.questions.posteriors import PosteriorAnswer
    from wardcast.bayes.diagnosis import StateCombination
    from wardcast.reasoning.query import RankingKind

_DEFAULT_MEMORY_MIB = 1024


class InferenceMethod(StrEnum):
    """How posteriors are computed: exactly, by likelihood weighting, or by loopy belief propagation."""

    AUTO = "auto"
    EXACT = "exact"
    WEIGHTING = "weighting"
    LOOPY = "loopy"


def query(
    source: query_options.NetworkOrModel,
    target: Annotated[list[str], Option(help="A node to ask about. Repeat for several.")],
    evidence: query_options.HardEvidence = None,
    soft: query_options.SoftEvidence = None,
    do: query_options.Interventions = None,
    joint: Annotated[bool, Option("--joint", help="Rank the combinations of the targets' states.")] = False,
    method: Annotated[
        InferenceMethod, Option(case_sensitive=False, help="Auto is exact within --memory, then weighting.")
    ] = InferenceMethod.AUTO,
    memory: Annotated[float, Option(min=0, max=1024, help="MiB that exact inference may use.")] = _DEFAULT_MEMORY_MIB,
    samples: Annotated[int, Option(min=1, max=10**8, help="For likelihood weighting.")] = 100_000,
    sample_size: Annotated[
        float | None, Option(help="Cases behind each row of a file's tables, for 90% intervals.")
    ] = None,
    seed: query_options.Seed = 0,
    network: query_options.NetworkName = None,
    as_json: options.Json = False,
) -> None:
    """Print posteriors in a Bayesian network."""
    from wardcast.app.questions.posteriors import query_posteriors, rank_possibilities

    findings = query_options.parse_evidence(evidence, soft)
    interventions = query_options.parse_assignments(do)
    chooses_method = method != InferenceMethod.AUTO or memory < _DEFAULT_MEMORY_MIB
    if sum([joint, chooses_method, sample_size is not None]) > 1:
        raise WardcastError("Give only one of --joint, --sample-size, and --method or --memory.")
    if joint:
        _print_ranking(rank_possibilities(source, "joint", target, findings, interventions, network), as_json)
        return
    answer = query_posteriors(
        source,
        target,
        findings,
        interventions,
        method=method.value,
        memory_bytes=int(memory * 2**20),
        samples=samples,
        sample_size=sample_size,
        seed=seed,
        network_name=network,
    )
    _print_posteriors(answer, as_json)


def _print_posteriors(answer: "PosteriorAnswer", as_json: bool) -> None:
    """Print each state's probability, with its interval or standard error if it has one."""
    estimate = answer.estimate
    uncertainties: dict[str, Any] = {}  # each is by node and then by state
    if answer.intervals is not None:
        uncertainties["intervals"] = answer.intervals
    if estimate.standard_errors:
        uncertainties["standard_errors"] = estimate.standard_errors
    if as_json:
        details = uncertainties | ({"quantiles": answer.quantiles} if answer.quantiles else {})
        if estimate.method == "exact" and not details:
            print_json(estimate.posteriors)
        else:
            print_json({"method": estimate.method, "posteriors": estimate.posteriors, **details})
        return
    rows = []
    for node, probability_by_state in estimate.posteriors.items():
        for state, probability in probability_by_state.items():
            rows.append([node, state, probability, *(column[node][state] for column in uncertainties.values())])
    uncertainty_headings = [key.removesuffix("s").replace("_", " ") for key in uncertainties]
    if rows:
        print_table(["node", "state", "probability", *uncertainty_headings], rows)
    if answer.quantiles:
        print_dicts([{"node": node, **quantiles} for node, quantiles in answer.quantiles.items()])
    if estimate.method == "weighting":
        print(f"Approximate: likelihood weighting, worth {estimate.effective_samples:,.0f} samples.")
    elif estimate.method == "loopy":
        print("Approximate: loopy belief propagation, whose error is unknown.")


def diagnose(
    source: query_options.NetworkOrModel,
    among: Annotated[list[str] | None, Option(metavar="NODE[=STATE]", help="A diagnosis to rank. Repeatable.")] = None,
    evidence: query_options.HardEvidence = None,
    soft: query_options.SoftEvidence = None,
    network: query_options.NetworkName = None,
    as_json: options.Json = False,
) -> None:
    """Rank a differential diagnosis or, with no --among, find the most probable explanation."""
    from wardcast.app.questions.posteriors import rank_possibilities

    kind: RankingKind = "differential" if among else "most_probable"
    findings = query_options.parse_evidence(evidence, soft)
    _print_ranking(rank_possibilities(source, kind, among or [], findings, {}, network), as_json)


def _print_ranking(ranked: list["StateCombination"], as_json: bool) -> None:
    if as_json:
        print_json(ranked)
    else:
        print_table(["probability", "states"], [(entry.probability, entry.states) for entry in ranked])


def bounds(
    source: query_options.NetworkOrModel,
    cases: Annotated[Path, Argument(help="A table with a column for each node. An empty cell is missing.")],
    target: query_options.Target,
    evidence: query_options.HardEvidence = None,
    prior: Annotated[float, Option(help="The pseudo-count in each cell.")] = 1.0,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Learn a network's tables from cases, and bound a posterior whatever their missing values were."""
    from wardcast.app.workflows.network_learning import bound_posterior

    findings = query_options.parse_evidence(evidence)
    result = bound_posterior(source, cases, target, findings, prior=prior, encoding=encoding)
    print_result(
        as_json,
        {
            "target": target,
            "cases": result.case_count,
            "missing": result.missing_count,
            "bounds": [result.low, result.high],
        },
        f"Learned from {phrase_count(result.case_count, 'case')}, "
        f"{target} lies between {result.low:.4g} and {result.high:.4g}, "
        f"whatever the {phrase_count(result.missing_count, 'missing value was', 'missing values were')}.",
    )
