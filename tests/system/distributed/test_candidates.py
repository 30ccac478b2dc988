"""On Kafka, a candidate model reads a new variable's history and is promoted without a restart."""

import pytest

from tests.support.feeds import fhir
from tests.support.pipeline import edited
from tests.support.processes import run, wait_for
from tests.support.scenarios.fever_candidate import ADD_FEVER, TRIAGE_FILE, admitted_with_fever, odds


def test_a_candidate_reads_the_new_variables_history_and_is_promoted_without_a_restart(cluster, tmp_path):
    (new := tmp_path / "new.yaml").write_text(edited("triage", *ADD_FEVER).text)
    stack = cluster(model=TRIAGE_FILE)
    ingest, _, serving = stack.up("ingest", "updater", "serving")
    ingest.http.post("/fhir", json=fhir.bundle(admitted_with_fever("a", 0))).raise_for_status()

    def risk(model):
        risk_answer = serving.http.get("/patients/a/risk", params={"model": model}).json()
        return risk_answer if risk_answer.get("status") == "ok" else None

    old = wait_for(lambda: risk("triage"))
    for name in ("ingest", "updater"):
        stack.start(name, WARDCAST_MODEL=str(new), WARDCAST_CANDIDATE="true")
    wait_for(
        lambda: odds(risk("triage@candidate") or old) == pytest.approx(4 * odds(old)), 60
    )  # the cache follows a commit
    assert risk("triage") in (old, None)
    run("model", "promote", "--candidate", "--store", stack.env["WARDCAST_STORE"])
    wait_for(lambda: (risk("triage") or old)["model_version"] == 10_001)
