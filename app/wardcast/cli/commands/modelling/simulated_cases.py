"""The commands that draw simulated cases: sample and teach."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Option, prompt

from wardcast.app.workflows.output_files import replace_atomically, write_csv
from wardcast.cli import options, query_options
from wardcast.cli.output import print_json, print_result, sanitise_for_terminal
from wardcast.errors import WardcastError

if TYPE_CHECKING:
    from wardcast.bayes import Network

_AT_ONCE = 10_000


def sample(
    source: query_options.NetworkOrModel,
    output: Annotated[Path, Option("--output", "-o", help="A .csv table, or FHIR as .ndjson.")],
    count: Annotated[int, Option(min=1, help="How many patients.")] = 1000,
    seed: query_options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Draw simulated patients from a network or a model."""
    from wardcast.bayes import Network
    from wardcast.simulation import export
    from wardcast.simulation.sampling import draw_patients
    from wardcast.simulation.ward import SIMULATED_ID_PREFIX, SIMULATION_START

    if output.suffix.lower() not in (".csv", ".ndjson"):
        raise WardcastError(f"End {output.name} with .csv for a table, or .ndjson for FHIR.")
    rows: Iterator[list[object]]
    if isinstance(loaded := query_options.load_network_or_model(source), Network):
        cases = (
            (f"{SIMULATED_ID_PREFIX}{seed}-{i}", case) for i, case in enumerate(_cases(loaded, count, seed), start=1)
        )
        header, rows = ["simulated case", *loaded.structure.names], ([name, *case.values()] for name, case in cases)
        resources = (one for name, case in cases for one in export.case_to_fhir_resources(name, SIMULATION_START, case))
    else:
        spec, patients = loaded.model.spec, draw_patients(loaded, count, seed)
        header = export.cohort_headings(spec)
        rows = ([row.get(name, "") for name in header] for row in (export.to_cohort_row(spec, one) for one in patients))
        resources = (one for patient in patients for one in export.to_fhir_resources(spec, patient))
    if output.suffix.lower() == ".csv":
        write_csv(output, header, rows, protected_paths=[Path(source)])
    else:
        with replace_atomically(output, protected_paths=[Path(source)]) as scratch, scratch.open("wb") as file:
            file.writelines(msgspec.json.encode(one) + b"\n" for one in resources)
    print_result(
        as_json,
        {"simulated_patients": count, "output": str(output)},
        f"Wrote {count:,} simulated patients to {output}.",
    )


def _cases(network: "Network", count: int, seed: int) -> Iterator[dict[str, str]]:
    import numpy as np

    from wardcast.bayes.sampling import sample as draw

    random = np.random.default_rng(seed)
    for start in range(0, count, _AT_ONCE):
        for case in draw(network, min(_AT_ONCE, count - start), random).tolist():
            yield {node.name: node.states[state] for node, state in zip(network.structure.nodes, case, strict=True)}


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
    from random import randrange

    from wardcast.bayes.teaching import draw_case, review

    network, seed = query_options.load_network(source, target), randrange(10**6) if seed is None else seed
    case = draw_case(network, target, shown, among, seed)
    if as_json and (estimate is None or test is None):
        return print_json({"seed": seed, "case": replace(case, truth={})})
    if not as_json:
        findings = ", ".join(f"{name} is {state}" for name, state in case.findings.items()) or "nothing is known"
        print(sanitise_for_terminal(f"Simulated case {seed}: {findings}."))
    guess = query_options.parse_number(
        estimate or prompt(sanitise_for_terminal(f"How likely is {case.target}, such as 30%")), "An estimate"
    )
    found = review(
        network, case, guess, test or prompt(sanitise_for_terminal(f"Which test next ({', '.join(case.tests)})"))
    )
    return print_result(as_json, {"seed": seed, "case": case, "review": found}, sanitise_for_terminal(found.feedback))
