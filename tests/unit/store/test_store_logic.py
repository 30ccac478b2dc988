"""The parts of the store that need no database."""

import gzip
from pathlib import Path

import pytest

from wardcast.errors import WardcastError
from wardcast.records.deferred_references import LinkType, ResourceLink
from wardcast.records.events import Event
from wardcast.records.facts import Fact
from wardcast.records.resource_batch import ResourceBatch, digest_resource_key
from wardcast.records.resources import Resource, ResourceVersion
from wardcast.store.caching.cache import LocalCache, NoCache
from wardcast.store.database import describe_store_location, parse_store_location
from wardcast.store.feeds.partitions import PartitionProgress, check_offsets
from wardcast.store.privacy.erased_patients import ErasedPatients
from wardcast.store.privacy.mentions import expand_id_spellings, find_patient_mentions
from wardcast.store.records.patients import PatientState
from wardcast.store.registry.versions import to_inclusive_ranges
from wardcast.store.sql.bulk import WriteConflictError, batched, checksum


@pytest.mark.parametrize("location", ["data/ward.db", "sqlite:///data/ward.db"])
def test_a_sqlite_location_is_a_path(location):
    assert parse_store_location(location) == Path("data/ward.db")


def test_a_postgres_location_is_shown_without_its_password():
    url = parse_store_location("postgresql://ward:hunter2@db:5432/risks?password=hunter2")
    assert describe_store_location(url) == "postgresql://ward@db:5432/risks"


@pytest.mark.parametrize(
    "location", ["host=db password=hunter2", "postgresql://ward:a@hunter2@db/risks", "mysql://ward:hunter2@db/risks"]
)
def test_a_bad_location_is_refused_without_quoting_it(location):
    with pytest.raises(WardcastError) as refusal:
        parse_store_location(location)
    assert "hunter2" not in str(refusal.value)


def test_stored_hashes_never_change():
    assert checksum("123456789") == 0xCBF43926 >> 1
    assert digest_resource_key("Observation/1").hex() == "b576205710c129af37a40046"


def test_batches_keep_every_item_in_order():
    assert list(batched("abcde", 2)) == [["a", "b"], ["c", "d"], ["e"]]


def test_revisions_are_stored_as_runs():
    assert to_inclusive_ranges([9, 4, 1, 5, 2]) == [[1, 2], [4, 5], [9, 9]]
    assert to_inclusive_ranges([]) == []


@pytest.mark.parametrize(("epoch", "start_offsets"), [("a", {0: 9}), ("b", {0: 10}), ("a", {0: 10, 2: 0})])
def test_a_batch_commits_only_from_the_stored_offsets_and_epoch(epoch, start_offsets):
    stored = [PartitionProgress(0, "topic", "a", 10), PartitionProgress(1, "topic", "a", 20)]
    check_offsets(stored, "a", {0: 10})
    with pytest.raises(WriteConflictError):
        check_offsets(stored, epoch, start_offsets)


@pytest.mark.parametrize(
    "body",
    [
        b'{"subject": {"reference": "Patient/7"}, "id": "9", "valueQuantity": {"value": 9',
        b'{"resourceType": "Patient", "id": "7", "multipleBirthInteger": 9',
        b'<Observation><id value="9"/><identifier><value value="7"/></identifier><value value="9"/>',
        b"MSH|^~\\&|9\rPID|9||5^^^A~7^^^MR|9",
        b"MSH|^~\\&|9\rMRG|7^^^MR|9",
        b'{"row": {"patient_id": "7", "value": "9"}}',
        gzip.compress(b"Patient/7 9", mtime=0),
    ],
    ids=["reference", "patient", "xml", "pid", "mrg", "row", "gzip"],
)
def test_a_broken_event_mentions_its_patient_but_not_its_other_numbers(body):
    assert find_patient_mentions(Event("", body)) & {"7", "9"} == {"7"}


def test_an_id_is_also_spelled_without_its_system():
    assert expand_id_spellings(["urn:mrn|12%2F3", "7"]) == {"urn:mrn|12%2F3", "12/3", "7"}


def test_an_erased_patient_is_filtered_out_with_the_links_to_them():
    erased = ErasedPatients(b"key", {ErasedPatients(b"key").digest("ann")})
    merge = ResourceLink(LinkType.REPLACED_BY, "ann", "bob")
    identifier = ResourceLink(LinkType.SAME_AS, "bob", "mrn|2")
    version = ResourceVersion(None, None, None, 2)
    resources = [
        Resource("Patient/ann", version, "ann"),
        Resource("Observation/1", version, "ann", (Fact("heart_rate", 90, 0, 0),)),
        Resource("Patient/bob", version, "bob", links=(merge, identifier)),
    ]
    kept, is_kept = erased.leave_out_erased(ResourceBatch.from_resources(resources))
    assert kept.to_resources() == [Resource("Patient/bob", version, "bob", links=(identifier,))]
    assert is_kept.tolist() == [False, False, True]


def test_a_cached_risk_is_not_replaced_by_an_older_one_and_expires_unless_renewed():
    now = 0.0
    cache = LocalCache(lambda: now)
    cache.put_risks("model", [PatientState("ann", 2, "newer"), PatientState("bob", 1, "only")], now)
    cache.put_risks("model", [PatientState("ann", 1, "older")], now)
    cache.renew_risks("model", {"ann": 2, "bob": 2}, 4.0)
    now = 5.0
    assert [cache.get_risk("model", patient_id) for patient_id in ("ann", "bob")] == ["newer", None]
    now = 9.0
    assert cache.get_risk("model", "ann") is None


def test_a_service_without_redis_caches_answers_but_no_risks():
    cache = NoCache()
    cache.put_risks("model", [PatientState("ann", 1, "risk")], cache.now())
    cache.put_answer("query", b"answer")
    assert (cache.get_risk("model", "ann"), cache.get_answer("query")) == (None, b"answer")
