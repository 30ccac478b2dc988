"""The commands that ask why, what if and what next."""

from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wardcast.app.workflows.output_files import write_text
from wardcast.cli import options, query_options
from wardcast.cli.output import print_json, print_records, print_table, sanitise_for_terminal
from wardcast.errors import WardcastError


class AccuracyMeasure(StrEnum):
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
    horizon: query_options.Horizon = None,
    as_json: options.Json = False,
) -> None:
    """Say why a posterior is what it is."""
    from wardcast.bayes import Network
    from wardcast.bayes import explanation as on_networks
    from wardcast.reasoning import explanation as on_models

    findings, before = query_options.parse_evidence(evidence, soft), query_options.parse_evidence(earlier)
    found: on_networks.Explanation | on_models.RiskExplanation
    if isinstance(loaded := query_options.load_network_or_model(source), Network):
        found, changes = (
            on_networks.explain(loaded, target, findings),
            on_networks.changes(loaded, target, before, findings),
        )
    else:
        now, then = (query_options.build_subject(loaded, target, horizon, own) for own in (findings, before))
        found, changes = on_models.explain(now), on_models.changes(now, then)
    if as_json:
        return print_json({"explanation": found} | ({"changes": changes} if earlier else {}))
    print(sanitise_for_terminal(found.summary), end="\n\n")
    rows = []
    for one in found.contributions:
        path = max(one.paths, key=lambda own: own.strength, default=None)
        route = (" - ".join(path.nodes), f"{' -> '.join(path.weakest)} ({path.strength:.2f})") if path else (None, None)
        rows.append((one.name, one.log_odds, one.without, "yes" if one.conflicts else "", *route))
    print_table(["finding", "log odds", "without it", "conflicts", "strongest path", "weakest link"], rows)
    if earlier:
        print("\nWhat changed:")
        print_records(changes)
    return None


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
    from wardcast.bayes import Network
    from wardcast.bayes.information import check_costs, value_of_information
    from wardcast.reasoning.information import rank_next_tests

    findings = query_options.parse_evidence(evidence, soft)
    costs = {
        name: query_options.parse_number(own, f"The cost of {name}")
        for name, own in query_options.parse_assignments(cost).items()
    }
    if isinstance(loaded := query_options.load_network_or_model(source), Network):
        found = value_of_information(loaded, target, findings, among, costs=costs, threshold=threshold)
    else:
        check_costs(dict.fromkeys(among or (), 0.0), list(loaded.model.spec.variables))
        found = rank_next_tests(query_options.build_subject(loaded, target, horizon, findings), costs, threshold)
        found = [one for one in found if not among or one.name in among]
    (print_json if as_json else print_records)(found)


def inputs(
    source: query_options.NetworkOrModel,
    target: query_options.Target,
    at_least: Annotated[float, Option(min=0, max=1, help="The accuracy or AUROC to keep.")],
    measure: Annotated[AccuracyMeasure, Option(case_sensitive=False)] = AccuracyMeasure.ACCURACY,
    among: query_options.CandidateNodes = None,
    evidence: query_options.HardEvidence = None,
    as_json: options.Json = False,
) -> None:
    """Find the fewest inputs that keep a stated accuracy, in the network's own population."""
    from wardcast.bayes.inputs import smallest_inputs

    found = smallest_inputs(
        query_options.load_network(source, target),
        target,
        at_least,
        among,
        query_options.parse_evidence(evidence),
        measure.value,
    )
    if as_json:
        return print_json(found)
    proof = "No smaller set does." if found.proven else "A smaller set may exist: not all were tried."
    return print(
        sanitise_for_terminal(
            f"With {', '.join(found.names) or 'no input'}, the {measure} is {found.score:.4f}. {proof}"
        )
    )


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
    from wardcast.bayes import Network
    from wardcast.bayes import sensitivity as on_networks
    from wardcast.bayes.drawing import tornado_svg
    from wardcast.bayes.importance import importance
    from wardcast.reasoning import sensitivity as on_models

    findings = query_options.parse_evidence(evidence, soft)
    if isinstance(loaded := query_options.load_network_or_model(source), Network):
        tornado, factors = (
            on_networks.tornado(loaded, target, findings, spread, most),
            importance(loaded, target, findings),
        )
    else:
        subject = query_options.build_subject(loaded, target, horizon, findings)
        tornado, factors = on_models.tornado(subject, spread, most), on_models.importance(subject)
    if plot:
        write_text(plot, tornado_svg(tornado), protected_paths=[Path(source)])
    if as_json:
        return print_json({"tornado": tornado, "importance": factors})
    print(sanitise_for_terminal(f"{tornado.target}: {tornado.probability:.4g}"), end="\n\n")
    print_records(tornado.effects)
    print()
    return print_records(factors)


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
    from wardcast.bayes import Network, causal, counterfactuals
    from wardcast.reasoning import what_if as on_models

    findings, changed, actions = (
        query_options.parse_evidence(evidence, soft),
        query_options.parse_assignments(change),
        query_options.parse_assignments(do),
    )
    if not (actions or (changed and not counterfactual)):
        raise WardcastError("Give --do, or --change without --counterfactual.")
    found: Any
    if not isinstance(loaded := query_options.load_network_or_model(source), Network):
        subject = query_options.build_subject(loaded, target, horizon, findings)
        found = on_models.what_if(subject, changed, actions, counterfactual=counterfactual)
    elif actions:
        found = (counterfactuals.counterfactual if counterfactual else causal.intervention)(
            loaded, target, actions, {**findings, **changed}
        )
    else:
        found = causal.supposition(loaded, target, changed, findings)
    if as_json:
        return print_json(found)
    return print_table(["", ""], [(one.name.replace("_", " "), getattr(found, one.name)) for one in fields(found)])
