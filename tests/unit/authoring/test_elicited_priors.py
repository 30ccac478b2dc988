"""Experts' quartiles become priors, and a known distribution is recovered from its own quartiles."""

import numpy as np
import pytest
from scipy import stats

from tests.support.pipeline import source
from wardcast.authoring.elicitation.pools import ElicitedQuantity, ExpertAnswer, pool_answers
from wardcast.authoring.elicitation.priors import build_prior_rows, render_model_with_priors
from wardcast.errors import WardcastError
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

QUARTILES = (0.25, 0.5, 0.75)


def answer(quantity, distribution, expert="A"):
    return ExpertAnswer(expert, quantity, {p: distribution.ppf(p) for p in QUARTILES}, *distribution.support())


def test_a_beta_is_recovered_for_a_conditional_row_and_the_other_row_stays():
    model = source("triage").first_version().model
    pools, _ = pool_answers([answer(ElicitedQuantity("sepsis", "Yes", "age=older"), stats.beta(3, 27))])
    new = ModelVersion.from_priors(Model(render_model_with_priors(model, build_prior_rows(model, pools, 10)), "new"))
    assert new.model.text.startswith("# A static model")
    pseudo_counts = new.predictors[0].interval.structure.table(new.predictors[0].pseudo_counts, "sepsis")
    assert pseudo_counts == pytest.approx(np.array([[19, 1], [27, 3]]), rel=2e-3)


def test_a_dirichlet_is_recovered_from_its_margins():
    model = source("triage").first_version().model
    sizes = {"<=2": 20, "2..4": 8, ">4": 4}
    pools, _ = pool_answers(
        [answer(ElicitedQuantity("lactate", state, "no"), stats.beta(a, 40 - a)) for state, a in sizes.items()], "beta"
    )
    [row] = {str(row): row for row in build_prior_rows(model, pools, 10).values()}.values()
    assert [row.strength * share for share in row.shares.values()] == pytest.approx([20, 8, 4, 8], rel=2e-3)
    with pytest.raises(WardcastError, match='No answer is usable for lactate given "yes"'):
        render_model_with_priors(model, build_prior_rows(model, pools, 10))


def test_a_distribution_of_values_is_integrated_over_the_cuts_within_the_range():
    normal = stats.norm(30, 25)
    model = source("triage").first_version().model
    [row] = build_prior_rows(model, pool_answers([answer(ElicitedQuantity("age"), normal)], "normal")[0], 12).values()
    assert (row.shares["older"], row.strength) == (
        pytest.approx((normal.cdf(125) - normal.cdf(65)) / (normal.cdf(125) - normal.cdf(0)), rel=1e-3),
        12,
    )


@pytest.mark.parametrize(
    ("quantiles", "upper", "reason"),
    [((0.1, None, 0.3), 1, "no median"), ((0.3, 0.2, 0.4), 1, "do not rise"), ((10, 20, 30), 100, "between 0 and 1")],
)
def test_an_unusable_answer_is_left_out_by_name(quantiles, upper, reason):
    pools, [left] = pool_answers(
        [ExpertAnswer("Z", ElicitedQuantity("x", "yes"), dict(zip(QUARTILES, quantiles, strict=True)), 0, upper)]
    )
    assert (pools, left.startswith("Z, on x=yes"), reason in left) == ([], True, True)
