"""Retention takes patients in groups, and keeps for each what it would if it took them one at a time."""

import pytest

from tests.support.feeds import fhir
from tests.support.pipeline import Pipeline
from wardcast.store.records import patients
from wardcast.updater.privacy.patient_expiry import expire_patients

CUTOFF = 400
PATIENTS = ["alias", "back", "gone", "gone-alias", "long", "longer"]


def merge(old_id, new_id):
    return fhir.patient(old_id) | {"link": [{"type": "replaced-by", "other": {"reference": f"Patient/{new_id}"}}]}


def chart(patient_id, *hours):
    return [fhir.measured("heart_rate", 90, hour, patient_id) for hour in hours]


@pytest.mark.parametrize("groups", [[PATIENTS], [[patient_id] for patient_id in PATIENTS]], ids=["together", "singly"])
def test_each_patient_keeps_what_their_own_episodes_need(tmp_path, groups):
    with Pipeline(tmp_path / "store.db", "pulse", frozen=True) as run:
        run.send([fhir.stay("gone", 0, 5), *chart("gone", 1), *chart("gone-alias", 2), *chart("alias", 3)], 6)
        run.send([merge("gone-alias", "gone"), fhir.stay("back", 0, 5), *chart("back", 1)], 6)
        run.send([fhir.stay("longer", 370), *chart("longer", 1, 371), fhir.stay("long", 390), *chart("long", 371)], 392)
        run.send([*chart("alias", 391), fhir.stay("back", 410, id="second"), *chart("back", 411)], 412)
        run.send([merge("alias", "long")], 412)

        for patient_ids in groups:
            with run.store.write() as connection:
                expire_patients(connection, run.stored, patient_ids, fhir.at(CUTOFF), fhir.at(CUTOFF))

        hours = {patient_id: [hour for hour, _ in run.values("heart_rate", patient_id)] for patient_id in PATIENTS}
        assert hours == {"alias": [], "back": [411], "gone": [], "gone-alias": [], "long": [391], "longer": [371]}
        with run.store.read() as connection:
            kept_ids = {state.patient for state in patients.find_all(connection, run.stored.id, PATIENTS)}
        assert kept_ids == {"alias", "back", "long", "longer"}
