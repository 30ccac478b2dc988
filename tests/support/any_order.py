"""Checks that some HL7 v2 messages give the same facts in any order, whether read as a file or sent to a store."""

from itertools import permutations

from tests.support.reading import Read
from wardcast.store.records import patient_records

_MAX_MESSAGES_FOR_EVERY_ORDER = 4
_SAMPLED_ORDER_STRIDE = 7
"""With more messages than the above, only every seventh order is tried."""


def stored_facts(run, patient):
    """Return a patient's facts in a `Pipeline`'s store: those sent directly, and those derived from several events."""
    with run.store.read() as connection:
        derived = patient_records.load_derived_record(connection, run.stored.id, run.model.spec, patient)
        return [*patient_records.load_direct_facts(connection, run.stored.id, patient), *derived.facts]


def read_in_any_order(pipeline, *messages, model="icu-sepsis", patients="pq"):
    """Return the `Read` of some messages, after checking that other orders, a repeat and the updater agree with it.

    `pipeline` is the fixture of that name, and `patients` holds the ids whose facts are compared.
    """
    as_sent = Read(*messages, model=model)
    assert as_sent.refused == []
    expected_facts = _comparable_facts(as_sent, patients)

    stride = 1 if len(messages) <= _MAX_MESSAGES_FOR_EVERY_ORDER else _SAMPLED_ORDER_STRIDE
    for reordered in list(permutations(messages))[::stride]:
        with_repeat = Read(*reordered, reordered[0], model=model)
        assert _comparable_facts(with_repeat, patients) == expected_facts

    singly_with_repeat = [[message] for message in (*messages, messages[0])]
    singly_in_reverse = [[message] for message in reversed(messages)]
    all_at_once = [messages]
    for batches in (singly_with_repeat, singly_in_reverse, all_at_once):
        run = pipeline(model)
        for batch in batches:
            run.send(batch, now=70)
        assert {patient: _sort_facts(stored_facts(run, patient)) for patient in patients} == expected_facts
        if model == "icu-sepsis":
            for patient in as_sent.patients.keys() & set(patients):
                assert run.risk_service.find_risk(patient).episodes == as_sent.episodes(patient)
    return as_sent


def _comparable_facts(read, patients):
    return {patient: _sort_facts(read.patients.get(patient, ())) for patient in patients}


def _sort_facts(facts):
    return sorted((fact.variable, fact.effective, fact.known, fact.value) for fact in facts)
