"""A stay whose end was never sent, beside the overlaps that are one stay."""

import pytest

from tests.support.feeds import fhir
from tests.support.feeds.fhir import at, measured, patient, stay
from tests.support.feeds.hl7 import adt
from wardcast.records.times import NEVER
from wardcast.simulation.fhir_resources import build_hospital_stay

DAY = 24
DIALYSIS = [("A01", 5 * DAY), ("A03", 5 * DAY + 4)]
DISCHARGED = build_hospital_stay("p", at(0)) | {
    "status": "finished",
    "period": {"start": fhir.stamp(0), "end": fhir.stamp(4 * DAY)},
}


@pytest.mark.parametrize(
    ("stays", "episodes"),
    [
        ([stay(), stay(start=5 * DAY, id="again")], [(0, 5 * DAY), (5 * DAY, None)]),
        ([stay(), stay(start=5 * DAY, end=6 * DAY, id="again")], [(0, 5 * DAY), (5 * DAY, 6 * DAY)]),
        ([stay(), DISCHARGED], [(0, 4 * DAY)]),
        ([stay(), DISCHARGED, stay(end=2 * DAY)], [(0, 2 * DAY)]),
        ([adt("A01", 0), stay(start=0.5, end=2 * DAY)], [(0, 2 * DAY)]),
        ([stay(start=-3 * DAY, end=-2 * DAY), adt("A01", 0)], [(-3 * DAY, -2 * DAY), (0, None)]),
        ([adt("A01", 0, visit="first"), adt("A01", 5 * DAY, visit="second")], [(0, 5 * DAY), (5 * DAY, None)]),
        ([stay(end=2 * DAY), stay(start=5 * DAY, id="again")], [(0, 2 * DAY), (5 * DAY, None)]),
        # A second record of one admission; beds within a stay; and a move whose first half has now been closed.
        ([stay(), stay(start=3, id="copy")], [(0, None)]),
        ([stay(), stay(end=5 * DAY, id="bed-1"), stay(start=5 * DAY, id="bed-2")], [(0, None)]),
        ([stay(), stay(start=5 * DAY, id="bed-2"), stay(end=5 * DAY)], [(0, None)]),
        # A new account, dialysis under its own visit number, and a procedure at the bedside.
        ([stay(), build_hospital_stay("p", at(5 * DAY))], [(0, None)]),
        ([adt("A01", 0), *(adt(event, hour, "DIALYSIS", visit="d") for event, hour in DIALYSIS)], [(0, None)]),
        ([stay(), stay(start=5 * DAY, end=5 * DAY + 0.5, id="procedure")], [(0, None)]),
    ],
)
def test_only_a_forgotten_stay_is_ended_by_other_records(pipeline, stays, episodes):
    run = pipeline(frozen=True)
    run.send([patient(), *(measured("heart_rate", 80, hour) for hour in range(1, 7 * DAY, 12))], now=7 * DAY)
    for encounter in stays:
        run.send([encounter], now=7 * DAY)
    expected = [(at(start), NEVER if end is None else at(end)) for start, end in episodes]
    assert [(episode.start, episode.end) for episode in run.risk_service.find_risk("p").episodes] == expected


def test_a_death_before_birth_in_another_record_ends_nothing(pipeline):
    run = pipeline()
    placeholder = {"resourceType": "Patient", "id": "old", "deceasedDateTime": "1930-05-01"}
    placeholder["link"] = [{"type": "replaced-by", "other": {"reference": "Patient/p"}}]
    run.send([*fhir.admitted(3), placeholder], now=3)
    assert run.risk().status == "ok"
