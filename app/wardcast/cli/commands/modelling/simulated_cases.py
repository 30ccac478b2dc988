"""The commands that draw simulated cases: `sample` and `teach`."""

from pathlib import Path
from typing import Annotated

from typer import Option, prompt

from wardcast.cli import options, query_options
from wardcast.cli.output import print_json, print_result, sanitise_for_terminal
from wardcast.phrases import phrase_count


def sample(
    source: query_options.NetworkOrModel,
    output: Annotated[Path, Option("--output", "-o", help="A .csv table, or FHIR as .ndjson.")],
    count: Annotated[int, Option(min=1, help="How many patients.")] = 1000,
    seed: query_options.Seed = 0,
    in_care: Annotated[
        bool, Option("--in-care", help="Begin their care now, with no outcome yet, to send to a running service.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Draw simulated patients from a network or a model."""
    from wardcast.app.questions.simulated_cases import write_simulated_patients

    write_simulated_patients(source, output, count, seed, in_care=in_care)
    is_finished_feed = output.suffix.lower() == ".ndjson" and not in_care
    advice = " To serve a model's patients, draw them with --in-care." if is_finished_feed else ""
    print_result(
        as_json,
        {"simulated_patients": count, "output": str(output)},
        f"Wrote {phrase_count(count, 'simulated patient')} to {output}.{advice}",
    )


def teach(
    source: query_options.NetworkOrModel,
    target: query_options.Target,
    among: query_options.CandidateNodes = None,
    shown: Annotated[int, Option(min=0, help="How many findings the case starts with.")] = 3,
    seed: Annotated[int | None, Option(min=0, help="The case's number. By default, a new one.")] = None,
    estimate: Annotated[str | None, Option(help="Your probability, such as 30%. Asked for if absent.")] = None,
    test: Annotated[str | None, Option(help="The test that you would do next. Asked for if absent.")] = None,
    as_json: options.Json = False,
) -> None:
    """Draw a simulated case, take your estimate and next test, and show the network's reasoning."""
    from wardcast.app.questions.simulated_cases import draw_exercise

    exercise = draw_exercise(source, target, shown=shown, tests=among, seed=seed)
    case = exercise.case
    if as_json and (estimate is None or test is None):  # a program is not prompted: it asks again with this seed
        print_json({"seed": exercise.seed, "case": exercise.hide_truth()})
        return
    if not as_json:
        findings = ", ".join(f"{name} is {state}" for name, state in case.findings.items()) or "nothing is known"
        print(sanitise_for_terminal(f"Simulated case {exercise.seed}: {findings}."))
    estimate_text = estimate or prompt(sanitise_for_terminal(f"How likely is {case.target}, such as 30%"))
    probability = query_options.parse_number(estimate_text, "An estimate")
    next_test = test or prompt(sanitise_for_terminal(f"Which test next ({', '.join(case.tests)})"))
    review = exercise.review(probability, next_test)
    print_result(
        as_json, {"seed": exercise.seed, "case": case, "review": review}, sanitise_for_terminal(review.feedback)
    )
