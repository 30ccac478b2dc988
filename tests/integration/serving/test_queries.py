"""A query to a served model gives its network's posterior under the newest version."""

import pytest

from tests.support.feeds import fhir
from wardcast.errors import WardcastError
from wardcast.serving.risks.ad_hoc_queries import QueryRequest, answer_query


def test_a_query_gives_the_networks_posterior_under_the_newest_version(pipeline):
    run = pipeline("triage")
    asked = QueryRequest(["sepsis"], {"age": "older", "pulse": "fast"})
    first = answer_query(run.risk_service, asked)
    assert (first.model_version, first.network) == (1, "sepsis:4h")
    assert first.posteriors["sepsis"]["yes"] == pytest.approx(0.2 * 0.7 / (0.2 * 0.7 + 0.8 * 0.2))
    assert answer_query(run.risk_service, QueryRequest(["sepsis"], {"age": "older"})).posteriors["sepsis"][
        "yes"
    ] == pytest.approx(0.2)
    run.send([fhir.patient(), fhir.stay(), fhir.measured("heart_rate", 120, -1), fhir.sepsis(1)], 0)
    run.tick(20)
    second = answer_query(run.risk_service, asked)
    assert second.model_version == 2 and second.posteriors["sepsis"]["yes"] > first.posteriors["sepsis"]["yes"]


def test_a_weighted_outcome_is_given_only_for_a_whole_slice_and_then_as_it_is_served(pipeline):
    run = pipeline(frozen=True)
    run.send(fhir.admitted(3, values=fhir.ILL), 0)
    run.tick(3.1)
    nodes = run.model.intervals[0].structure.names[1:]
    evidence = {node: run.state(node, 3) for node in nodes}
    served = run.records()["p", fhir.at(3)].risks[0]
    assert answer_query(run.risk_service, QueryRequest(["sepsis"], evidence)).posteriors["sepsis"][
        "yes"
    ] == pytest.approx(served)
    with pytest.raises(WardcastError, match="needs a state for every node"):
        answer_query(run.risk_service, QueryRequest(["sepsis"], {"sex": "female"}))
    with pytest.raises(WardcastError, match='Did you mean "circulation"'):
        answer_query(run.risk_service, QueryRequest(["circulaton"]))
