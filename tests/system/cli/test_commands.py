"""What the command itself promises: a quick start, safe output, and errors that name their cause."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from tests.support.feeds import fhir
from tests.support.pipeline import MODELS
from tests.support.processes import run, run_json
from tests.support.sample_files import WET_GRASS_BIF
from wardcast.cli.main import app
from wardcast.versions.model import Model

ROOT = Path(__file__).parents[3]


def test_help_loads_no_heavy_library():
    code = "import sys, wardcast.cli.main; print({'numpy', 'sqlalchemy', 'litestar', 'pgmpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_command_and_parameter_has_help():
    commands = [get_command(app)]
    while commands:
        command = commands.pop()
        commands += getattr(command, "commands", {}).values()
        assert command.help, command.name
        assert not [parameter.name for parameter in command.params if not parameter.help], command.name


def test_query_prints_posteriors_and_refuses_impossible_evidence(tmp_path):
    (path := tmp_path / "wet.bif").write_text(WET_GRASS_BIF)
    answer = run_json("query", path, "--target", "rain", "--evidence", "wet=yes")
    assert answer == {"rain": pytest.approx({"no": 0.075 / 0.325, "yes": 0.25 / 0.325})}
    failed = run("query", path, "--target", "rain", "--evidence", "wet=no", "--evidence", "rain=yes", ok=False)
    assert ("impossible" in failed.stderr, failed.stdout) == (True, "")


def test_check_tells_people_what_it_read_and_keeps_escapes_off_the_terminal(tmp_path):
    events = [*fhir.admitted(2), fhir.measured("lactate", 2, 1, unit="\x1b[2J[bold]")]
    shown = run("check", fhir.write(tmp_path / "e.ndjson", events), "--model", "icu-sepsis").stdout
    assert "13 events: 12 read, 0 ignored, 1 refused" in shown
    assert "e.ndjson:13: Observation/" in shown
    assert "\x1b" not in shown
    assert "?[2J" in run("check", tmp_path / "e.ndjson", "--model", "icu-sepsis", PYTHONIOENCODING="ascii").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "absent.json", "--model", "icu-sepsis"], "no file absent.json"),
        (["check", "absent.json", "--model", "icu-sepis"], 'Did you mean "icu-sepsis"'),
        (["model", "list", "--store", "absent.db"], "no store"),
        (["fit", "icu-sepsis", ROOT / "LICENSE", "-o", "unused"], "No event could be read"),
    ],
)
def test_an_error_names_its_cause(arguments, message):
    assert message in run(*arguments, ok=False).stderr


def test_a_static_model_fits_from_its_priors_and_percentile_cuts(tmp_path):
    text = (MODELS / "triage.yaml").read_text().replace("cuts: [2, 4]", "cuts: {percentiles: [50]}")
    (tmp_path / "m.yaml").write_text(text)
    events = [fhir.measured("lactate", 1, 99, "last")]
    for i in range(9):
        who = f"p{i}"
        events += [fhir.patient(who), fhir.stay(who), fhir.measured("lactate", i + 1, -1, who)]
        events += [fhir.sepsis(1 if i > 6 else 5, who=who)] if i > 5 else []
    fitted = run_json("fit", tmp_path / "m.yaml", fhir.write(tmp_path / "e.ndjson", events), "-o", tmp_path / "fit")
    assert fitted["intervals"] == {
        "sepsis:4h": {"lessons": 9, "positives": 2},
        "sepsis:8h": {"lessons": 7, "positives": 1},
    }
    nodes = run_json("model", "show", "--model", tmp_path / "fit")["networks"]["sepsis:4h"]["nodes"]
    assert nodes["lactate"]["states"] == ["<=5", ">5", "missing"]
    assert nodes["sepsis"]["table"][1][1] == pytest.approx((4 + 2) / (20 + 9))


def test_the_model_files_in_the_docs_compile():
    page = (ROOT / "docs" / "reference" / "model-file.md").read_text("utf-8")
    examples = re.findall(r"```yaml\n(name: .*?)```", page, re.DOTALL)
    assert [Model(text, "docs").name for text in examples] == ["ward-shock", "relapse"]
