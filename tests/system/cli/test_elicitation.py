"""The `elicit` command, from a sheet of experts' answers to a model file and a report."""

from tests.support.pipeline import MODELS
from tests.support.processes import run, run_json
from tests.support.sample_files import EXPERT_SHEET
from wardcast import shipped


def test_the_command_writes_priors_and_a_report_and_compares_them_with_flat_ones(tmp_path):
    sheet = tmp_path / "s.csv"
    sheet.write_text(EXPERT_SHEET)
    model = MODELS / "triage.yaml"
    cohort = tmp_path / "c.csv"
    run("sample", model, "--count=60", "-o", cohort)
    written = tmp_path / "m.yaml"
    report = tmp_path / "r.html"
    summary = run_json("elicit", sheet, "--model", model, "-o", written, "--report", report, "--cohort", cohort)
    assert shipped.load_model_source(str(written)).spec.priors["age"].rows == list(
        summary["pools"][0]["prior"]["shares"].values()
    )
    assert summary["left_out"] == ["<b>C</b>, on sepsis=yes given older: no lower limit."]
    assert 0.5 < summary["pools"][0]["overlap"] < 1
    assert summary["comparison"][0]["mean_difference"] > 0.001
    assert "&lt;b&gt;C" in report.read_text("utf-8")
    assert "<b>C" not in report.read_text("utf-8")
