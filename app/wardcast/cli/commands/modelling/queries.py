"""The commands that give posteriors: query, diagnose and bounds."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from wardcast.cli import options, query_options
from wardcast.cli.output import print_json, print_note, print_table
from wardcast.errors import WardcastError

if TYPE_CHECKING:
    from wardcast.bayes.evidence import Evidence
    from wardcast.reasoning.query import RankingKind


class InferenceMethod(StrEnum):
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
    memory: Annotated[float, Option(min=0, max=1024, help="MiB that exact inference may use.")] = 1024,
    samples: Annotated[int, Option(min=1, max=10**8, help="For likelihood weighting.")] = 100_000,
    sample_size: Annotated[
        float | None, Option(help="Cases behind each row of a file's tables, for 90% intervals.")
    ] = None,
    seed: query_options.Seed = 0,
    network: query_options.NetworkName = None,
    as_json: options.Json = False,
) -> None:
    """Print posteriors in a Bayesian network."""
    from wardcast.bayes import Network
    from wardcast.bayes.approximate import PosteriorEstimate, infer
    from wardcast.bayes.causal import CAUSAL_CAVEAT, apply_intervention, check_actions
    from wardcast.bayes.uncertainty import credible_interval

    findings, actions = query_options.parse_evidence(evidence, soft), query_options.parse_assignments(do)
    if joint + (method != InferenceMethod.AUTO or memory < 1024) + (sample_size is not None) > 1:
        raise WardcastError("Give only one of --joint, --sample-size, and --method or --memory.")
    if joint:
        return _rank(source, "joint", target, findings, actions, network, as_json)
    check_actions(actions, findings)
    more: dict[str, Any] = {}
    assumption: str | None
    if isinstance(loaded := query_options.load_network_or_model(source), Network):
        loaded = apply_intervention(loaded, actions)
        found = infer(loaded, target, findings, method.value, memory=int(memory * 2**20), samples=samples, seed=seed)
        assumption = CAUSAL_CAVEAT if actions else None
        if sample_size is not None:
            more["intervals"] = {
                node: {state: credible_interval(loaded, sample_size, f"{node}={state}", findings) for state in states}
                for node, states in found.posteriors.items()
            }
    else:
        from wardcast.reasoning.query import NetworkQuery

        if method not in (InferenceMethod.AUTO, InferenceMethod.EXACT) or sample_size is not None:
            raise WardcastError(
                "--method and --sample-size are for network files. A model is exact, and has its own counts."
            )
        question = NetworkQuery(loaded, target, findings, network, actions)
        found = PosteriorEstimate("exact", question.posteriors())
        assumption = question.assumption
        print_note(*question.unsupported_reasons)
    if assumption:
        print_note(assumption)
    more |= {"standard_errors": found.standard_errors} if found.standard_errors else {}
    if as_json:
        plain = found.method == "exact" and not more
        return print_json(
            found.posteriors if plain else {"method": found.method, "posteriors": found.posteriors} | more
        )
    rows = [
        (n, s, p, *(own[n][s] for own in more.values()))
        for n, states in found.posteriors.items()
        for s, p in states.items()
    ]
    print_table(["node", "state", "probability", *(name[:-1].replace("_", " ") for name in more)], rows)
    if found.method == "weighting":
        print(f"Approximate: likelihood weighting, worth {found.effective_samples:,.0f} samples.")
    elif found.method == "loopy":
        print("Approximate: loopy belief propagation, whose error is unknown.")
    return None


def diagnose(
    source: query_options.NetworkOrModel,
    among: Annotated[list[str] | None, Option(metavar="NODE[=STATE]", help="A diagnosis to rank. Repeatable.")] = None,
    evidence: query_options.HardEvidence = None,
    soft: query_options.SoftEvidence = None,
    network: query_options.NetworkName = None,
    as_json: options.Json = False,
) -> None:
    """Rank a differential diagnosis or, with no --among, find the most probable explanation."""
    kind: RankingKind = "differential" if among else "most_probable"
    _rank(source, kind, among or [], query_options.parse_evidence(evidence, soft), {}, network, as_json)


def _rank(
    source: str,
    kind: "RankingKind",
    targets: list[str],
    evidence: "Evidence",
    do: dict[str, str],
    network: str | None,
    as_json: bool,
) -> None:
    from wardcast.bayes import Network
    from wardcast.bayes.causal import CAUSAL_CAVEAT, apply_intervention, check_actions
    from wardcast.reasoning.query import NetworkQuery, rank_network_possibilities

    check_actions(do, evidence)
    assumption: str | None
    if isinstance(loaded := query_options.load_network_or_model(source), Network):
        found = rank_network_possibilities(apply_intervention(loaded, do), kind, targets, evidence)
        assumption = CAUSAL_CAVEAT if do else None
    else:
        found = (question := NetworkQuery(loaded, targets, evidence, network, do)).rank_possibilities(kind)
        assumption = question.assumption
        print_note(*question.unsupported_reasons)
    if assumption:
        print_note(assumption)
    if as_json:
        print_json(found)
    else:
        print_table(["probability", "states"], [(one.probability, one.states) for one in found])


def bounds(
    source: query_options.NetworkOrModel,
    cases: Annotated[Path, Argument(help="A CSV file with a column for each node. An empty cell is missing.")],
    target: query_options.Target,
    evidence: query_options.HardEvidence = None,
    prior: Annotated[float, Option(help="The pseudo-count in each cell.")] = 1.0,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Learn a network's tables from cases, and bound a posterior whatever their missing values were."""
    from wardcast.app.workflows.input_files import read_sheet
    from wardcast.bayes.robust import robust_bounds
    from wardcast.ingest.tables.sheets.discretisation import encode_cases

    structure = query_options.load_network(source, target).structure
    rows = encode_cases(read_sheet(cases, encoding), structure)
    low, high = robust_bounds(structure, rows, target, query_options.parse_evidence(evidence), prior)
    if as_json:
        print_json({"target": target, "cases": len(rows), "missing": int((rows < 0).sum()), "bounds": [low, high]})
    else:
        found = f"{target} lies between {low:.4g} and {high:.4g}"
        print(f"Learned from {len(rows):,} cases, {found}, whatever the {(rows < 0).sum():,} missing values were.")
