"""The `wardcast` command."""

import gc
import json
import os
import sys
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated

import typer

from wardcast.cli.commands.modelling import authoring, networks, queries, reasoning, simulated_cases, studies
from wardcast.cli.commands.operating import (
    alerts,
    clock,
    dead_letters,
    doctor,
    feeds,
    lessons,
    model_lifecycle,
    model_versions,
    privacy,
)
from wardcast.cli.commands.running import check, convert, publish, replay, run, serve
from wardcast.cli.output import sanitise_for_terminal
from wardcast.cli.repeated_options import StrictGroup
from wardcast.errors import WardcastError

app = typer.Typer(
    cls=StrictGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # those print local variables, which hold patient data
)
for command in (serve.demo, serve.serve, replay.replay, check.check):
    app.command()(command)
for study in (studies.fit, studies.predict, studies.validate, authoring.elicit, authoring.learn, studies.two_level):
    app.command(rich_help_panel="Building a model")(study)
model_versions.app.command()(authoring.init)
for question in (
    *(queries.query, queries.diagnose, reasoning.explain, reasoning.what_if, reasoning.next_test, reasoning.inputs),
    *(reasoning.sensitivity, queries.bounds, simulated_cases.sample, simulated_cases.teach),
):
    app.command(rich_help_panel="Reasoning")(question)
app.add_typer(networks.app, name="network", rich_help_panel="Reasoning")
for distributed in (run.run, publish.publish, publish.simulate, doctor.doctor, doctor.recover):
    app.command(rich_help_panel="On Kafka")(distributed)
app.add_typer(convert.app, name="convert")
model_versions.app.add_typer(model_lifecycle.app)
app.add_typer(model_versions.app, name="model")
for guarding in (privacy.token, privacy.audit, privacy.erase, privacy.prune):
    app.command(rich_help_panel="Access and privacy")(guarding)
app.add_typer(alerts.app, name="alerts")
app.add_typer(clock.app, name="clock")
app.add_typer(feeds.app, name="feeds")
app.add_typer(lessons.app, name="lessons")
app.add_typer(dead_letters.app, name="dead-letters")


def _print_version(asked: bool) -> None:
    if asked:
        print(version("wardcast"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release.")] = False,
) -> None:
    """Hospital risk models that keep learning from the event stream."""


def main() -> None:
    # The matrices are small, and idle BLAS threads spin on the cores that the services need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(20_000)  # at the default, collecting takes an eighth of the time to start
    if isinstance(sys.stdout, TextIOWrapper):  # JSON is UTF-8 whatever the locale
        sys.stdout.reconfigure(encoding="utf-8" if "--json" in sys.argv else None, errors="replace")
    try:
        app(prog_name="wardcast")
    except (WardcastError, OSError) as error:
        print(*map(sanitise_for_terminal, str(error).split("\n")), sep="\n", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error)}))
        sys.exit(1)
