"""No model or option that the user names is dropped, and none that the store holds is left out unannounced."""

import csv

import pytest
from typer.core import TyperGroup, TyperOption
from typer.main import get_command
from typer.testing import CliRunner

from tests.support.feeds import fhir
from tests.support.processes import run_json
from wardcast.app.workflows.replay_files import replay_files
from wardcast.cli.main import app
from wardcast.progress import show_progress


def test_replay_runs_every_model_and_serve_warns_of_one_left_out(tmp_path, server):
    creatinine = fhir.measured("lactate", 1.0, 3.5, unit="mg/dL") | {"code": fhir.coded("2160-0")}
    events = fhir.write(tmp_path / "events.ndjson", [*fhir.admitted(4), creatinine])
    store = "--store", tmp_path / "ward.db"
    model_options = "--model", "icu-sepsis", "--model", "icu-kidney"
    summary = run_json("replay", events, *model_options, *store, "--predictions", tmp_path / "risks.csv")
    assert summary["model"] == "icu-sepsis"
    assert [model["model"] for model in summary["models"]] == ["icu-sepsis", "icu-kidney"]
    with (tmp_path / "risks.csv").open() as file:
        scored = {(row["model"], row["slice"]) for row in csv.DictReader(file)}
    assert scored >= {("icu-sepsis", "3"), ("icu-kidney", "3")}

    log = server("serve", "--model", "icu-kidney", *store, "--clock", "events").log()
    assert "also holds icu-sepsis" in log
    assert "also holds icu-kidney" not in log


def test_a_replays_progress_names_the_model_in_hand(tmp_path):
    events = fhir.write(tmp_path / "events.ndjson", fhir.admitted(4))
    stages = set()
    with show_progress() as display:
        replay_files(
            ["icu-sepsis", "icu-kidney"],
            [events],
            str(tmp_path / "ward.db"),
            predictions=lambda _: stages.add(display.position.stage),
        )
    assert stages >= {"Assessing icu-sepsis", "Assessing icu-kidney"}


def single_valued_options(command, path=()):
    if isinstance(command, TyperGroup):
        for name, subcommand in command.commands.items():
            yield from single_valued_options(subcommand, (*path, name))
        return
    for parameter in command.params:
        if isinstance(parameter, TyperOption) and not parameter.multiple and not parameter.is_flag:
            yield path, parameter.opts


def test_every_command_refuses_a_second_value_for_an_option_that_takes_one():
    root = get_command(app)
    options = list(single_valued_options(root))
    assert (("model", "list"), ["--store"]) in options
    for path, spellings in options:
        context = root.make_context("wardcast", list(path))
        with pytest.raises(Exception, match=f"{spellings[0]} takes one value, and was given 2 times"):
            root.resolve_command(context, [*path, "argument", f"{spellings[0]}=1", spellings[-1], "2"])


def test_the_refusal_is_a_usage_error():
    result = CliRunner().invoke(app, ["lessons", "status", "--model", "icu-sepsis", "--model", "icu-kidney"])
    assert result.exit_code == 2
    assert "--model takes one value" in result.output
