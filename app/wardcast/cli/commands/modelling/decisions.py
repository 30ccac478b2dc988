"""The commands that choose by expected utility: `decide` and `rank-therapies`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wardcast.cli import options, query_options
from wardcast.cli.output import print_json, print_note, print_result, print_table, sanitise_for_terminal
from wardcast.errors import WardcastError
from wardcast.phrases import phrase_count

if TYPE_CHECKING:
    from wardcast.bayes.decisions import DecisionRule
    from wardcast.reasoning.therapy_choice.preferences import Preferences
    from wardcast.reasoning.therapy_choice.ranking import TherapyRanking

_MAX_RULES_SHOWN = 100


def decide(
    network: Annotated[
        str, Argument(help="An influence diagram from pyAgrum (.bifxml, .jgum, .bgum, .pkl), GeNIe (.xdsl) or Hugin.")
    ],
    evidence: Annotated[
        list[str] | None, Option(metavar="NODE=STATE", help="Known before deciding, or a choice to fix. Repeatable.")
    ] = None,
    soft: query_options.SoftEvidence = None,
    order: Annotated[
        str | None, Option(metavar="FIRST,SECOND,...", help="The order of the decisions, where arcs do not give it.")
    ] = None,
    forget: Annotated[
        bool, Option("--forget", help="Each decision knows only its parents, and not all that was known before.")
    ] = False,
    value_of: Annotated[
        list[str] | None, Option(metavar="NODE", help="Say what knowing this first is worth. Repeatable.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Solve an influence diagram: the policy with the greatest expected utility."""
    from wardcast.app.questions.decisions import solve_diagram_file

    strategy, information_values = solve_diagram_file(
        network,
        query_options.parse_evidence(evidence, soft),
        order=[name.strip() for name in order.split(",")] if order else (),
        no_forgetting=not forget,
        valued_nodes=value_of or (() if as_json else None),
    )
    if as_json:
        answer = {"expected_utility": strategy.expected_utility, "policy": strategy.policy}
        print_json(answer | {"value_of_information": information_values} if value_of else answer)
        return
    print(f"Expected utility under the best policy: {_format_utility(strategy.expected_utility)}")
    for decision, rules in strategy.policy.items():
        _print_rules(decision, rules)
    if information_values:
        print("\nWhat it is worth to know a node for sure, before any decision:")
        print_table(["node", "gain"], [(node, _format_utility(gain)) for node, gain in information_values.items()])


def _print_rules(decision: str, rules: list["DecisionRule"]) -> None:
    """Print a row for each situation that the policy leads to, with each option's expected utility."""
    print(f"\nDecision {sanitise_for_terminal(decision)}:")
    reached = [(rule, rule.expected_utilities) for rule in rules if rule.expected_utilities]
    rows = []
    for rule, utilities in reached[:_MAX_RULES_SHOWN]:
        situation = ", ".join(f"{node}={state}" for node, state in rule.given.items()) or "always"
        by_option = {option: _format_utility(utility) for option, utility in utilities.items()}
        rows.append((situation, rule.probability, rule.choose, by_option))
    print_table(["when", "probability", "choose", "expected utility of each option"], rows)
    if len(reached) > _MAX_RULES_SHOWN:
        print(f"Further situations, which --json lists: {len(reached) - _MAX_RULES_SHOWN:,}.")
    if len(rules) > len(reached):
        print(f"Situations that the policy never leads to, which --json lists: {len(rules) - len(reached):,}.")


def _format_utility(utility: float) -> str:
    """Write a utility with seven digits, since options often differ only in a late one."""
    return f"{utility:,.7g}"


def rank_therapies(
    model: options.ModelArgument,
    table: Annotated[Path | None, Argument(help="A table of patients. For one patient, give --evidence.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="The CSV file for a table's rankings.")] = None,
    evidence: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A variable's value, or a node's state. Repeatable.")
    ] = None,
    worth: Annotated[
        list[str] | None,
        Option(metavar="OUTCOME=WORTH", help="What time after an outcome is worth, from 0 to 1. Repeatable."),
    ] = None,
    burden: Annotated[
        list[str] | None,
        Option(
            metavar="TREATMENT=STATE:TIME",
            help="The healthy time, such as 60d, that the patient would give up to be spared it. Repeatable.",
        ),
    ] = None,
    discount: Annotated[str, Option(help="The yearly rate at which later time counts for less, such as 3%.")] = "0",
    horizon: Annotated[str | None, Option(help="How far ahead to count. By default, as far as it forecasts.")] = None,
    ids: options.IdColumns = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Rank therapies by a patient's own preferences, in a causal model."""
    from wardcast.app.questions.therapy_choice import rank_for_findings, rank_for_table
    from wardcast.app.workflows.prediction.table_features import describe_rows_without_risk

    preferences = _parse_preferences(worth, burden or [], discount, horizon)
    if table and output and not evidence:
        result = rank_for_table(model, table, preferences, ids=ids or (), site_file=site, encoding=encoding)
        result.write(output)
        row_count = len(result.rankings)
        print_note(*describe_rows_without_risk(result.rows_without_risk, row_count, "The column `summary`"))
        rankings = [ranking for ranking in result.rankings if ranking]
        print_note(*(ranking.assumption for ranking in rankings[:1]))
        ranked_count = sum(ranking.is_ranked for ranking in rankings)
        clear_count = sum(ranking.is_clear for ranking in rankings)
        print_result(
            as_json,
            {"rows": row_count, "ranked": ranked_count, "clear": clear_count, "unit": result.question.unit},
            f"Wrote {output}, with utilities in {result.question.unit}. Of {phrase_count(row_count, 'row')}, "
            f"{phrase_count(ranked_count, 'has', 'have')} a ranking, "
            f"and in {clear_count:,} one therapy is clearly ahead.",
        )
    elif table or output or ids:
        raise WardcastError("Give either a table and -o, or --evidence for one patient.")
    else:
        ranking = rank_for_findings(model, query_options.parse_assignments(evidence), preferences)
        if as_json:
            print_json(ranking)
        else:
            _print_ranking(ranking)


def _parse_preferences(worth: list[str] | None, burden: list[str], discount: str, horizon: str | None) -> "Preferences":
    from wardcast.reasoning.therapy_choice.preferences import Preferences

    burdens: dict[str, dict[str, str]] = {}
    for text in burden:
        choice, _, duration = text.rpartition(":")
        treatment, equals, state = (part.strip() for part in choice.partition("="))
        if not equals:
            raise WardcastError(f'Write "{text}" as TREATMENT=STATE:TIME, such as chemo=yes:60d.')
        if burdens.setdefault(treatment, {}).setdefault(state, duration) != duration:
            raise WardcastError(f"{choice} has two burdens. Keep one.")
    worth_by_outcome = {
        outcome: query_options.parse_number(text, f"The worth of {outcome}")
        for outcome, text in query_options.parse_assignments(worth).items()
    }
    return Preferences(worth_by_outcome, burdens, query_options.parse_number(discount, "The discount"), horizon)


def _print_ranking(ranking: "TherapyRanking") -> None:
    from wardcast.reasoning.therapy_choice.flips import name_therapy
    from wardcast.reasoning.therapy_choice.ranking import format_chance

    print(sanitise_for_terminal(ranking.summary))
    rows = []
    for option in ranking.options:
        if option.time_without:
            interval = option.difference_interval
            difference = interval and f"{option.difference:.2f} ({interval[0]:.2f} to {interval[1]:.2f})"
            chance = format_chance(option.probability_best or 0.0)
            times = {outcome: f"{time:.2f}" for outcome, time in option.time_without.items()}
            rows.append((name_therapy(option.therapy), f"{option.expected_utility:.2f}", difference, chance, times))
    if rows:
        print(f"\nIn {ranking.unit}, over the next {ranking.horizon}:")
        print_table(["therapy", "utility", "difference (90% interval)", "chance best", "time without"], rows)
    print()
    for option in ranking.options:
        if option.unsupported:
            print(sanitise_for_terminal(f"{name_therapy(option.therapy)}: {' '.join(option.unsupported)}"))
    for flip in ranking.flips:
        print(sanitise_for_terminal(flip.text))
    print(ranking.assumption)
