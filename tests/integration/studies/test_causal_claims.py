"""A treatment's effect is claimed only by a model whose file says that it is causal."""

import json

import pytest
from typer.testing import CliRunner

from tests.support.pipeline import MODELS, source
from wardcast import shipped
from wardcast.bayes.causal import CAUSAL_CAVEAT
from wardcast.cli.main import app
from wardcast.reasoning.explanation import explain
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.treatments import NOT_CAUSAL_CAVEAT
from wardcast.reasoning.what_if import what_if

SHIPPED_TREATMENTS = [
    (model, name)
    for model in shipped.list_model_names()
    for name, variable in source(model).spec.variables.items()
    if variable.treatment
]


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)


@pytest.mark.parametrize(("model", "treatment"), SHIPPED_TREATMENTS)
@pytest.mark.parametrize("looking_back", [False, True])
def test_no_shipped_model_calls_a_comparison_an_effect(model, treatment, looking_back):
    version = source(model).first_version()
    findings = {name: version.model.discretiser.states[name][0] for name in version.model.spec.nodes}
    subject = Subject.of(version, findings)
    answer = what_if(subject, do={treatment: "yes"}, looking_back=looking_back)
    assert (answer.causal, answer.assumption) == (False, NOT_CAUSAL_CAVEAT)


def test_a_causal_model_gives_an_effect_and_its_condition():
    answer = what_if(Subject.of(source("therapy").first_version(), {"surgery": "no"}), do={"surgery": "yes"})
    assert (answer.causal, answer.assumption) == (True, CAUSAL_CAVEAT)


def test_an_explanation_says_that_a_treatment_moves_a_risk_only_in_a_causal_model():
    observed = explain(Subject.of(source("breast-survival").first_version(), {"chemo": "yes", "nodes": ">9"}))
    assert "lymph nodes above 9 (normal 0). It also counts chemotherapy (yes), as a sign" in observed.summary
    caused = explain(Subject.of(source("therapy").first_version(), {"surgery": "yes", "stage": "late"}))
    assert "lowered by surgery (yes)" in caused.summary


def test_each_command_that_sets_a_treatment_says_how_to_read_it(tmp_path):
    table = tmp_path / "women.csv"
    table.write_text("age,size,nodes\n58,30,4\n")
    predicted = run("predict", "breast-survival", table, "-o", tmp_path / "risks.csv", "--do=chemo=yes")
    assert NOT_CAUSAL_CAVEAT in predicted.stderr
    assert json.loads(predicted.stdout)["causal"] is False
    assert NOT_CAUSAL_CAVEAT in run("query", "breast-survival", "--target=death", "--do=chemo=yes").stderr
    assert CAUSAL_CAVEAT in run("query", MODELS / "therapy.yaml", "--target=relapsed", "--do=surgery=yes").stderr


@pytest.mark.parametrize("options", [[], ["--causal"]])
def test_a_draft_is_causal_only_if_its_author_says_so(tmp_path, options):
    table = tmp_path / "trial.csv"
    table.write_text("arm,grade,died\na,1,0\nb,2,1\na,2,1\nb,1,0\n")
    draft = tmp_path / "draft.yaml"
    run("model", "init", table, "-o", draft, "--treatment=arm", *options)
    assert shipped.load_model_source(str(draft)).spec.causal is bool(options)
