"""The root of the `wardcast` command: it lists the subcommands, and turns an error into a message and exit code 1."""

import gc
import json
import os
import sys
from collections.abc import Callable
from copy import copy
from io import TextIOWrapper
from typing import Annotated

import typer

from wardcast.cli.commands.modelling import (
    authoring,
    decisions,
    networks,
    queries,
    reasoning,
    report_text,
    simulated_cases,
    studies,
    treatment_plans,
)
from wardcast.cli.commands.operating import (
    alerts,
    clock,
    dead_letters,
    doctor,
    feeds,
    lessons,
    model_card,
    model_lifecycle,
    model_versions,
    privacy,
    write_back,
)
from wardcast.cli.commands.running import check, convert, publish, pull, replay, run, serve
from wardcast.cli.output import print_workflow_notes, sanitise_for_terminal
from wardcast.cli.progress import show_command_progress
from wardcast.cli.repeated_options import StrictGroup
from wardcast.errors import WardcastError

app = typer.Typer(
    cls=StrictGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # those print local variables, which hold patient data
)


def _add_commands(*commands: Callable[..., None], panel: str | None = None) -> None:
    """Add top-level commands, each named after its function. `--help` lists them in this order, under `panel`."""
    for command in commands:
        app.command(rich_help_panel=panel)(command)


_add_commands(serve.demo, serve.serve, replay.replay, check.check)
_add_commands(
    studies.fit,
    studies.predict,
    studies.validate,
    authoring.elicit,
    authoring.learn,
    studies.two_level,
    panel="Building a model",
)
_add_commands(
    queries.query,
    queries.diagnose,
    reasoning.explain,
    report_text.read_report,
    reasoning.what_if,
    treatment_plans.plans,
    decisions.decide,
    decisions.rank_therapies,
    reasoning.next_test,
    reasoning.inputs,
    reasoning.sensitivity,
    queries.bounds,
    simulated_cases.sample,
    simulated_cases.teach,
    panel="Reasoning",
)
_add_commands(pull.pull, pull.ehr_key, panel="With an EHR")
_add_commands(run.run, publish.publish, publish.simulate, doctor.doctor, doctor.recover, panel="On Kafka")
_add_commands(privacy.token, privacy.audit, privacy.erase, privacy.prune, panel="Access and privacy")

# `wardcast model` gathers commands from four modules.
model_versions.app.command()(authoring.init)
model_versions.app.command()(model_card.card)
model_versions.app.add_typer(model_lifecycle.app)

app.add_typer(networks.app, name="network", rich_help_panel="Reasoning")
app.add_typer(convert.app, name="convert")
app.add_typer(model_versions.app, name="model")
app.add_typer(alerts.app, name="alerts")
app.add_typer(write_back.app, name="write-back")
app.add_typer(clock.app, name="clock")
app.add_typer(feeds.app, name="feeds")
app.add_typer(lessons.app, name="lessons")
app.add_typer(dead_letters.app, name="dead-letters")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("wardcast"))
        raise typer.Exit


@app.callback()
def _prepare_command(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release.")] = False,
) -> None:
    """Hospital risk models that keep learning from the event stream."""
    print_workflow_notes()


def _narrow_to_command(names: list[str]) -> typer.Typer:
    """Return `app` with only the named command or group, if it has one. Typer builds every parser that it is given."""
    narrowed = copy(app)
    narrowed.registered_groups = [group for group in app.registered_groups if group.name in names]
    narrowed.registered_commands = [
        command
        for command in app.registered_commands
        if command.callback and command.callback.__name__.replace("_", "-") in names
    ]
    return narrowed if narrowed.registered_groups or narrowed.registered_commands else app


def main() -> None:
    """Set up the process, and run the command that its arguments name."""
    # The matrices are small, and idle BLAS threads spin on the cores that the services need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # or it reads every installed package's entry points
    gc.set_threshold(20_000)  # at the default, collecting takes an eighth of the time to start
    if isinstance(sys.stdout, TextIOWrapper):  # JSON is UTF-8 whatever the locale
        sys.stdout.reconfigure(encoding="utf-8" if "--json" in sys.argv else None, errors="replace")
    try:
        with show_command_progress():
            _narrow_to_command(sys.argv[1:2])(prog_name="wardcast")
    except (WardcastError, OSError) as error:
        print(*map(sanitise_for_terminal, str(error).split("\n")), sep="\n", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error)}))
        sys.exit(1)
    finally:
        gc.freeze()  # or Python would search all that was imported for cycles as it ends, which takes 0.2 seconds
