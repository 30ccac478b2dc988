"""Checks that some HL7 v2 messages come to the same facts in any order, in a file and in a store."""

from itertools import permutations

from tests.support.reading import Read
from wardcast.store.records import patient_records


def stored_facts(run, patient):
    with run.store.read() as connection:
        noted = patient_records.load_derived_record(connection, run.stored.id, run.model.spec, patient)
        return [*patient_records.load_direct_facts(connection, run.stored.id, patient), *noted.facts]


def _sorted(facts):
    return sorted((fact.variable, fact.effective, fact.known, fact.value) for fact in facts)


def read_in_any_order(pipeline, *messages, model="icu-sepsis", patients="pq"):
    """Return what a file of the messages gives, having checked other orders, a repeat, and the updater against it."""
    wanted = Read(*messages, model=model)
    assert wanted.refused == []
    facts = {patient: _sorted(wanted.patients.get(patient, ())) for patient in patients}
    for ordered in list(permutations(messages))[:: 1 if len(messages) < 5 else 7]:
        read = Read(*ordered, ordered[0], model=model)
        assert {patient: _sorted(read.patients.get(patient, ())) for patient in patients} == facts
    for batches in (
        [[message] for message in (*messages, messages[0])],
        [[message] for message in messages[::-1]],
        [messages],
    ):
        run = pipeline(model)
        for batch in batches:
            run.send(batch, now=70)
        assert {patient: _sorted(stored_facts(run, patient)) for patient in patients} == facts
        if model == "icu-sepsis":
            for patient in wanted.patients.keys() & set(patients):
                assert run.board.find_risk(patient).episodes == wanted.episodes(patient)
    return wanted
