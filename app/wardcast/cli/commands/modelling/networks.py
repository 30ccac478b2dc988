"""The `network` commands: convert, draw and import."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from wardcast.cli import options, query_options
from wardcast.cli.output import print_result
from wardcast.records.times import parse_duration

app = Typer(help="Convert, draw and import Bayesian networks.", no_args_is_help=True)


@app.command()
def convert(
    source: query_options.NetworkOrModel,
    output: query_options.OutputFile,
    network: query_options.NetworkName = None,
    as_json: options.Json = False,
) -> None:
    """Write a network in the format that the output's suffix names: .bif, .xmlbif, .net or .xdsl."""
    from wardcast.app.questions.network_files import convert_network

    convert_network(source, output, network)
    _print_written(output, as_json)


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
    from wardcast.app.questions.network_files import draw_network

    draw_network(source, output, query_options.parse_evidence(evidence, soft), network)
    _print_written(output, as_json)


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
    from wardcast.app.questions.network_files import draft_model_from_network

    draft_model_from_network(source, output, outcome, parse_duration(horizon), sample_size)
    _print_written(output, as_json)


def _print_written(output: Path, as_json: bool) -> None:
    print_result(as_json, {"output": str(output)}, f"Wrote {output}.")
