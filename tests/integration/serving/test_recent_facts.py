"""A route that reads only a long stay's recent blocks answers exactly as it would from them all."""

from random import Random

import msgspec
import pytest
from litestar.testing import TestClient

from tests.support.feeds import fhir
from tests.support.pipeline import source
from wardcast.app.wiring.embedded import start_embedded
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.settings import Settings
from wardcast.store.records import patient_records, recent_facts
from wardcast.store.records.recent_facts import load_recent_facts

pytestmark = pytest.mark.filterwarnings("ignore::litestar.exceptions.LitestarDeprecationWarning")

HOURS = 100
PATHS = ["facts", "overview", "overview?span=6h", "overview?span=3d", "overview?span=all", "explanation"]
PATHS += [f"explanation?since={number}" for number in (2, 40, 71, HOURS - 2)]
WHAT_IFS = [{"heart_rate": 150}, {"lactate": 6, "temperature": 39.5}, {"mean_bp": 50, "wbc": 20}]


def draw_requests(random):
    """Yield the events of each request: irregular, with bursts, gaps, late results, corrections and a merge."""
    yield [fhir.patient(), fhir.patient("old"), fhir.stay(), fhir.measured("wbc", 14, -2)]
    sent = []
    for hour in range(HOURS):
        who = "old" if hour % 7 == 3 else "p"
        times = sorted(hour + random.randrange(3600) / 3600 for _ in range(random.randint(1, 3)))
        events = [fhir.measured("heart_rate", random.randint(60, 140), time, who) for time in times]
        events += [fhir.measured("respiratory_rate", random.randint(10, 35), times[0], who)]
        if hour % 9 == 0:  # a burst, which is summarised
            events += [fhir.measured("heart_rate", 70 + 5 * number, hour + number / 600) for number in range(1, 10)]
        if hour < 30 or hour == HOURS - 1:  # its last but one value is old
            events.append(fhir.measured("mean_bp", random.randint(55, 95), times[0]))
        if hour < 50:  # it stops
            events.append(fhir.measured("systolic_bp", random.randint(80, 150), times[-1]))
        if hour % 31 == 5:  # it is rare, and known late
            events.append(fhir.measured("lactate", random.randint(1, 6), hour - 4, issued=hour))
        if hour in (10, 20):
            events.append(fhir.measured("temperature", 36 + hour / 10, hour))
        if hour % 13 == 12:
            events.append(random.choice(sent) | {"status": "entered-in-error"})
        sent += [event for event in events if "issued" not in event]
        yield from [[event] for event in events] if hour % 4 == 0 else [events]
    # These are recent, but no earlier slice knew of them.
    yield [fhir.measured("temperature", 39, hour, issued=HOURS - 0.5) for hour in (80, 85)]
    yield [fhir.patient("old") | {"link": [{"type": "replaced-by", "other": {"reference": "Patient/p"}}]}]


def check_against_all_blocks(location, monkeypatch):
    settings = Settings(url="http://127.0.0.1")
    sources = [source("icu-sepsis")]
    with (
        start_embedded(sources, location, Authenticator(settings), settings, use_wall_clock=False, frozen=True) as run,
        TestClient(run.app, base_url=settings.url) as client,
    ):
        for events in draw_requests(Random(0)):
            client.post("/fhir", content=b"\n".join(map(msgspec.json.encode, events))).raise_for_status()

        def ask_everything(few_blocks):
            monkeypatch.setattr(recent_facts, "FEW_BLOCKS", few_blocks)
            replies = [client.get(f"/patients/p/{path}") for path in PATHS]
            replies += [client.post("/patients/p/what-if", json={"findings": findings}) for findings in WHAT_IFS]
            return [reply.raise_for_status().json() for reply in replies]

        from_all = ask_everything(few_blocks=10**6)
        assert from_all[-1]["what_if"] and from_all[1]["reasons"]
        assert ask_everything(few_blocks=0) == from_all

        [updater] = run.updaters
        patient = (updater.stored_model.id, updater.stored_model.model.layout, "p")
        with updater.store.read() as connection:
            recent = load_recent_facts(connection, *patient, slices_from=fhir.at(HOURS - 1))
            assert len(recent.facts) < 0.6 * len(patient_records.load_fact_array(connection, *patient))


def test_recent_blocks_give_the_same_answers(tmp_path, monkeypatch):
    check_against_all_blocks(str(tmp_path / "ward.db"), monkeypatch)


def test_recent_blocks_give_the_same_answers_in_postgresql(database, monkeypatch):
    check_against_all_blocks(database, monkeypatch)
