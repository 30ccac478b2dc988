"""Which names are one patient. The answer depends on the links that stand, and not on their order."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from wardcast.records.deferred_references import LinkType, ResourceLink
from wardcast.records.facts import Fact
from wardcast.records.times import ALWAYS

MAX_RECORDS_PER_IDENTIFIER = 20
"""An identifier that more records share is a placeholder, even if they are all one patient's."""


class PatientAlias(NamedTuple):
    patient: str
    replaced: bool = False

    def filter_facts(self, facts: Iterable[Fact]) -> list[Fact]:
        """A record that was merged away often has a made-up birth date, so only the survivor's counts."""
        return [fact for fact in facts if not self.replaced or fact.effective != ALWAYS]


def _are_one(names: Collection[str], root: Callable[[str], str]) -> bool:
    return len(names) <= MAX_RECORDS_PER_IDENTIFIER and len(set(map(root, names))) == 1


def resolve_aliases(links: Iterable[ResourceLink]) -> dict[str, PatientAlias]:
    """Return the patient of each name that is not its own patient.

    >>> resolve_aliases([ResourceLink(LinkType.REPLACED_BY, "old", "new"), ResourceLink(LinkType.SAME_AS, "new", "mrn:7")])
    {'mrn:7': PatientAlias(patient='new', replaced=False), 'old': PatientAlias(patient='new', replaced=True)}
    """
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while (parent := parents.setdefault(name, name)) != name:
            parents[name] = name = parents[parent]
        return name

    holders, numbers, lost, won = defaultdict(set), defaultdict(set), dict[str, int](), dict[str, int]()
    for link in links:
        if link.link_type in (LinkType.REPLACED_BY, LinkType.SAME_AS):
            parents[root(link.source)] = root(link.target)
        if link.link_type == LinkType.REPLACED_BY:
            lost[link.source] = max(link.time, lost.get(link.source, ALWAYS))
            won[link.target] = max(link.time, won.get(link.target, ALWAYS))
        elif link.link_type in (LinkType.SAME_AS, LinkType.HAS_IDENTIFIER):
            holders[link.target].add(link.source)
            if link.link_type == LinkType.SAME_AS:
                numbers[link.source].add(link.target)
    # An identifier that two patients share, such as a family's insurance number, names neither.
    sole = [(identifier, min(own)) for identifier, own in holders.items() if _are_one(own, root)]
    for identifier, holder in sole:
        parents[root(identifier)] = root(holder)

    merged = {name for name, time in lost.items() if time >= won.get(name, ALWAYS)}
    replaced = merged | {name for name, own in numbers.items() if own <= merged}
    replaced |= {identifier for identifier, own in holders.items() if own <= merged}
    groups = defaultdict(list)
    for name in list(parents):
        groups[root(name)].append(name)
    aliases: dict[str, PatientAlias] = {}
    for names in groups.values():
        patient = min(names, key=lambda name: (name in replaced, name in holders, name))
        aliases |= {name: PatientAlias(patient, name in replaced and patient not in replaced) for name in names}
        del aliases[patient]
    return dict(sorted(aliases.items()))
