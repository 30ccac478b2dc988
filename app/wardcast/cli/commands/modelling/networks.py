"""The `network` commands: convert, draw and import."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from wardcast.app.workflows.output_files import write_text
from wardcast.cli import options, query_options
from wardcast.cli.output import print_note, print_result
from wardcast.errors import WardcastError
from wardcast.records.times import parse_duration

app = Typer(help="Convert, draw and import Bayesian networks.", no_args_is_help=True)


def _write(output: Path, text: str, source: str, as_json: bool) -> None:
    write_text(output, text, protected_paths=[Path(source)])
    print_result(as_json, {"output": str(output)}, f"Wrote {output}.")


@app.command()
def convert(
    source: query_options.NetworkOrModel,
    output: query_options.OutputFile,
    network: query_options.NetworkName = None,
    as_json: options.Json = False,
) -> None:
    """Write a network in the format that the output's suffix names: .bif, .xmlbif, .net or .xdsl."""
    from wardcast.bayes.formats import describe_renamed_identifiers, serialise_network

    found = query_options.load_network(source, name=network)
    _write(output, serialise_network(output, found.structure, found.tables), source, as_json)
    if note := describe_renamed_identifiers(output, found.structure):
        print_note(note)


@app.command()
def draw(
    source: query_options.NetworkOrModel,
    output: query_options.OutputFile,
    evidence: query_options.HardEvidence = None,
    soft: query_options.SoftEvidence = None,
    network: query_options.NetworkName = None,
    as_json: options.Json = False,
) -> None:
    """Draw a network as SVG, with each node's posterior. One whose outcome is not plain shows its arcs alone."""
    import numpy as np

    from wardcast.bayes import Network
    from wardcast.bayes.drawing import network_svg
    from wardcast.reasoning.query import find_network_part, has_plain_posterior

    findings, sound = query_options.parse_evidence(evidence, soft), True
    if not isinstance(found := query_options.load_network_or_model(source), Network):
        part = find_network_part(found, set(findings), network)
        if not (sound := has_plain_posterior(found, part)):
            found = Network(part.graph, np.ones(part.graph.size))
        else:
            found = found.learned[part.name].posterior
    _write(output, network_svg(found, findings, posteriors=sound), source, as_json)


@app.command("import")
def import_network(
    source: query_options.NetworkOrModel,
    output: query_options.OutputFile,
    outcome: Annotated[str, Option(metavar="NODE[=STATE]", help="The node of two states to predict.")],
    horizon: Annotated[str, Option(help="How soon the outcome is known, such as 30d.")],
    sample_size: Annotated[float, Option(help="How many cases each row of its tables is worth.")],
    as_json: options.Json = False,
) -> None:
    """Draft a model file whose priors are a network's tables."""
    from wardcast.authoring.drafting import draft_model
    from wardcast.versions.model import Model

    if output.exists():
        raise WardcastError(f"{output} exists, and may hold your bindings. Choose another name.")
    text = draft_model(
        query_options.load_network(source, outcome), output.stem, outcome, parse_duration(horizon), sample_size
    )
    Model(text, "the draft")
    _write(output, text, source, as_json)
