"""Works out which ids belong to one patient, from merges and from the identifiers on each record.

A feed may call a patient by a FHIR id, a record number or another identifier, and may merge two records. Facts (the
patient's data) stay stored under the id that they were sent with, and the aliases found here say whose they are. The
answer depends only on which links are current, and not on the order in which they came, so taking a link back undoes
its merge.

A *record* is the id of one Patient as a feed sent it. Of all a patient's ids, one is chosen as the *main id*. Records
are joined by a merge, or by an identifier that is known to be unique (SAME_AS), but never by any other that they share.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from wardcast.arrays import Floats
from wardcast.records.deferred_references import LinkType, ResourceLink
from wardcast.records.facts import EFFECTIVE, Fact
from wardcast.records.times import ALWAYS

MAX_RECORDS_PER_IDENTIFIER = 20
"""A `HAS_IDENTIFIER` link's identifier on more records than this is a placeholder, even if all are one patient's."""


class PatientAlias(NamedTuple):
    """Says which patient an id belongs to."""

    patient: str  # the patient's main id
    replaced: bool = False  # whether the id's record was merged into another, which survives

    def filter_facts(self, facts: Iterable[Fact]) -> list[Fact]:
        """Return the facts sent under this id that count for the patient.

        A record that was merged away often has a made-up birth date. So its timeless facts, such as birth date and sex,
        whose effective time is ALWAYS, are dropped in favour of the survivor's.
        """
        return [fact for fact in facts if not self.replaced or fact.effective != ALWAYS]

    def filter_fact_array(self, facts: Floats) -> Floats:
        """Do as `filter_facts`, to an array of shape (facts, 4)."""
        return facts[facts[:, EFFECTIVE] != ALWAYS] if self.replaced else facts


def resolve_aliases(links: Iterable[ResourceLink]) -> dict[str, PatientAlias]:
    """Return an alias for every id that is not its patient's main id, sorted by id.

    >>> merge = ResourceLink(LinkType.REPLACED_BY, "old", "new")
    >>> resolve_aliases([merge, ResourceLink(LinkType.SAME_AS, "new", "mrn:7")])
    {'mrn:7': PatientAlias(patient='new', replaced=False), 'old': PatientAlias(patient='new', replaced=True)}
    """
    links = list(links)
    records_by_identifier = defaultdict[str, set[str]](set)
    for link in links:
        if link.link_type in (LinkType.SAME_AS, LinkType.HAS_IDENTIFIER):
            records_by_identifier[link.target].add(link.source)
    replaced = _find_replaced_ids(links, records_by_identifier)

    aliases = {}
    for ids in _group_by_patient(links, records_by_identifier):
        # For the main id, prefer one that was not merged away, then a record to an identifier, then the first by name.
        main_id = min(ids, key=lambda name: (name in replaced, name in records_by_identifier, name))
        for name in ids:
            if name != main_id:
                aliases[name] = PatientAlias(main_id, replaced=name in replaced and main_id not in replaced)
    return dict(sorted(aliases.items()))


def _group_by_patient(links: list[ResourceLink], records_by_identifier: dict[str, set[str]]) -> Iterable[list[str]]:
    """Return the linked ids in groups, one for each patient."""
    patients = _DisjointSets()
    for link in links:
        if link.link_type in (LinkType.REPLACED_BY, LinkType.SAME_AS):
            patients.union(link.source, link.target)
    # An identifier that two patients share, such as a family's insurance number, belongs to neither.
    unshared = [
        (identifier, min(records))
        for identifier, records in records_by_identifier.items()
        if len(records) <= MAX_RECORDS_PER_IDENTIFIER and len(set(map(patients.find, records))) == 1
    ]
    for identifier, record in unshared:
        patients.union(identifier, record)
    return patients.groups()


def _find_replaced_ids(links: list[ResourceLink], records_by_identifier: dict[str, set[str]]) -> set[str]:
    """Return the ids of records that were merged away, and the ids that are only other names for such records."""
    last_merged_away: dict[str, int] = {}
    last_survived: dict[str, int] = {}
    record_numbers = defaultdict[str, set[str]](set)
    for link in links:
        if link.link_type == LinkType.REPLACED_BY:
            last_merged_away[link.source] = max(link.time, last_merged_away.get(link.source, ALWAYS))
            last_survived[link.target] = max(link.time, last_survived.get(link.target, ALWAYS))
        elif link.link_type == LinkType.SAME_AS:
            record_numbers[link.source].add(link.target)
    # A record that was merged away counts as a survivor again if a later merge went the other way.
    merged_away = {name for name, time in last_merged_away.items() if time >= last_survived.get(name, ALWAYS)}
    return (
        merged_away
        | {record for record, numbers in record_numbers.items() if numbers <= merged_away}
        | {identifier for identifier, records in records_by_identifier.items() if records <= merged_away}
    )


class _DisjointSets:
    """A union-find structure over ids. An id joins it when it is first mentioned."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def find(self, name: str) -> str:
        """Return the id that represents this one's set, halving the path to it on the way."""
        parents = self._parents
        while (parent := parents.setdefault(name, name)) != name:
            grandparent = parents[parent]
            parents[name] = grandparent
            name = grandparent
        return name

    def union(self, first: str, second: str) -> None:
        self._parents[self.find(first)] = self.find(second)

    def groups(self) -> Iterable[list[str]]:
        ids_by_root = defaultdict(list)
        for name in list(self._parents):
            ids_by_root[self.find(name)].append(name)
        return ids_by_root.values()
