"""The embedded writer acknowledges nothing while commits fail, and knows when it is behind the clock."""

import json
import logging

import pytest

from tests.support.feeds import fhir
from wardcast.serving.risks.risk_service import RiskService
from wardcast.store.caching.cache import LocalCache
from wardcast.updater.engine import core
from wardcast.updater.runners.live_writer import LiveWriter


def test_while_commits_fail_nothing_is_acknowledged_and_risks_are_stale(pipeline, monkeypatch, caplog):
    run = pipeline(wall_clock=True)
    run.send(fhir.admitted(3))
    resources = list(run.reader.read(json.dumps(fhir.measured("lactate", 4, 2.6)).encode(), "test"))

    def full_disk(*_):
        raise OSError("while writing " + "secret".upper())

    with LiveWriter(run.updater, lambda: fhir.at(3), 20_000) as writer:
        risk_service = RiskService(
            run.store, run.stored, LocalCache(), lambda: fhir.at(3), writer.is_behind, lambda: None
        )
        with monkeypatch.context() as patch, pytest.raises(OSError, match="SECRET"):
            patch.setattr(core.patients, "save", full_disk)
            try:
                writer.submit(resources, []).result()
            finally:
                answer = risk_service.build_response("p", risk_service.find_risk("p"))
        assert (answer.status, answer.risks[0].probability) == ("stale", None)
        assert writer.submit(resources, []).result() == [True]
        assert risk_service.build_response("p", risk_service.find_risk("p")).status == "ok"
    logged = next(record for record in caplog.records if record.name == "wardcast")
    assert logged.failure["error"] == "OSError"
    assert "SECRET" not in str(vars(logged))


def test_a_wall_clock_that_has_jumped_back_counts_as_behind(pipeline):
    now = [fhir.at(48)]
    with LiveWriter(pipeline(wall_clock=True).updater, lambda: now[0], 20_000) as writer:
        assert not writer.is_behind()
        now[0] = fhir.at(0)
        assert writer.is_behind()


def test_a_new_version_is_logged_with_its_models_name(pipeline, caplog):
    caplog.set_level(logging.INFO, "wardcast")
    run = pipeline()
    run.tick(25)
    run.send([*fhir.admitted(30), *fhir.admitted(9, "ill"), fhir.sepsis(8, who="ill")], 30.1)
    later = run.reader.read(json.dumps(fhir.measured("heart_rate", 80, 49)).encode(), "test")
    with LiveWriter(run.updater, None, 20_000) as writer:
        writer.submit(list(later), []).result()
    assert "Version 2 of icu-sepsis is in service." in caplog.messages
