"""Which ids are one patient, after merges and with shared identifiers."""

from itertools import permutations

from wardcast.records.deferred_references import LinkType, ResourceLink
from wardcast.records.facts import Fact
from wardcast.records.identities import PatientAlias, resolve_aliases
from wardcast.records.times import ALWAYS


def merge(old, new, time=0):
    return ResourceLink(LinkType.REPLACED_BY, old, new, time)


def has_identifier(patient, identifier):
    return ResourceLink(LinkType.HAS_IDENTIFIER, patient, identifier)


def test_a_chain_of_merges_ends_at_the_survivor_in_any_order():
    for links in permutations([merge("a", "b", 1), merge("b", "c", 2), has_identifier("a", "lab|1")]):
        assert resolve_aliases(links) == dict.fromkeys(["a", "b", "lab|1"], PatientAlias("c", replaced=True))


def test_a_later_merge_in_the_other_direction_decides_the_survivor():
    assert resolve_aliases([merge("a", "b", 1), merge("b", "a", 2)]) == {"b": PatientAlias("a", replaced=True)}


def test_an_identifier_that_two_patients_share_joins_nobody():
    assert resolve_aliases([has_identifier("mother", "insurer|7"), has_identifier("child", "insurer|7")]) == {}


def test_a_shared_identifier_counts_once_its_records_are_merged():
    links = [has_identifier("a", "insurer|7"), has_identifier("b", "insurer|7"), merge("a", "b")]
    assert resolve_aliases(links)["insurer|7"] == PatientAlias("b", replaced=False)


def test_a_merge_of_record_numbers_merges_the_fhir_patients_who_have_them():
    links = [ResourceLink(LinkType.SAME_AS, "a", "mrn:1"), ResourceLink(LinkType.SAME_AS, "b", "mrn:2")]
    assert resolve_aliases([*links, merge("mrn:1", "mrn:2")])["a"] == PatientAlias("b", replaced=True)


def test_a_record_that_was_merged_away_keeps_its_measurements_and_loses_its_birth_date():
    birth_date = Fact("born", 0, ALWAYS, ALWAYS)
    heart_rate = Fact("heart_rate", 90, 100, 100)
    assert PatientAlias("b", replaced=True).filter_facts([birth_date, heart_rate]) == [heart_rate]
    assert PatientAlias("b").filter_facts([birth_date, heart_rate]) == [birth_date, heart_rate]
