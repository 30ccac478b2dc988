"""Holds a stream's resources on disk, and gives them back in order of time or by patient."""

import sqlite3
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import blake2b
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from wardcast.features.derivation.derived_facts import derive_facts
from wardcast.ingest.files.chunks import EventChunk, ResourceGroup
from wardcast.ingest.files.skipped import SkippedFile
from wardcast.records.amendments import Amendments, is_amendment
from wardcast.records.deferred_references import ResourceLink
from wardcast.records.events import DeadLetter, Refusal
from wardcast.records.facts import Fact
from wardcast.records.identities import PatientAlias, resolve_aliases
from wardcast.records.resources import Resource, ResourceVersion, resolve_conflict
from wardcast.records.times import ALWAYS, HOUR
from wardcast.spec.schema import ModelSpec

_decode = msgspec.msgpack.Decoder(list[Resource]).decode


@contextmanager
def open_spool(chunks: Iterable[EventChunk]) -> Iterator["Spool"]:
    # SQLite unlinks an unnamed database as it opens it, so even a kill leaves no patient data behind.
    with closing(sqlite3.connect("")) as database:
        yield Spool(database, chunks)


class Spool:
    def __init__(self, database: sqlite3.Connection, chunks: Iterable[EventChunk]) -> None:
        self._database = database
        self.event_count = self.refused_count = 0
        self.ignored_by_reason: Counter[str] = Counter()
        self.file_count = 0
        self.skipped_files: list[SkippedFile] = []
        self.last_known = ALWAYS
        self.latest_time = ALWAYS  # of any time that would move the clock, a tombstone's among them
        self.event_hours: set[int] = set()  # the numbers, since 1970, of the hours that hold such a time
        self._digest = blake2b(digest_size=16)
        database.executescript(
            """
            PRAGMA page_size = 32768;
            PRAGMA threads = 2;
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -32768;
            CREATE TABLE groups (place INTEGER PRIMARY KEY, patient TEXT, known, shared, content, stands, corrects);
            CREATE TABLE letters (content BLOB);
            """
        )
        checksums = array("I")
        for chunk in chunks:
            self._add(chunk, len(checksums))
            checksums += chunk.key_checksums
        self.resource_count = len(checksums)
        self._settle_versions(_repeated(checksums))

    @property
    def digest(self) -> str:
        """Names the content, so that a replay resumes only on the same input read the same way."""
        return self._digest.hexdigest()

    def _add(self, chunk: EventChunk, first: int) -> None:
        self.event_count += chunk.event_count
        self.refused_count += sum(len(letter.refusals) for letter in chunk.dead_letters)
        self.ignored_by_reason += chunk.ignored_by_reason
        self.file_count += chunk.file_count
        self.skipped_files += chunk.skipped_files
        self.last_known = max(self.last_known, chunk.last_known)
        self.latest_time = max(self.latest_time, max(chunk.known_times, default=ALWAYS))
        self.event_hours.update(time // HOUR for time in chunk.known_times if time != ALWAYS)
        self._digest.update(b"".join([group.content for group in chunk.groups]))
        self._database.executemany(
            "INSERT INTO letters VALUES (?)", zip(map(msgspec.msgpack.encode, chunk.dead_letters))
        )
        self._put(first, chunk.groups)

    def _put(self, first: int, groups: Sequence[ResourceGroup]) -> None:
        """A group's place is the number of resources before it."""
        places = accumulate((group.size for group in groups), initial=first)
        rows = (
            (place, g.patient, g.first_known, g.is_shared, g.content) for place, g in zip(places, groups, strict=False)
        )
        self._database.executemany("REPLACE INTO groups VALUES (?, ?, ?, ?, ?, 1, 0)", rows)

    def _settle_versions(self, places: Iterable[int]) -> None:
        """Decide in file order which version of each resource stands, since sorting loses that order."""
        database = self._database
        database.execute("CREATE TABLE rivals (key TEXT, place INTEGER)")
        for place in places:
            query = "SELECT place, known, content FROM groups WHERE place <= ? ORDER BY place DESC LIMIT 1"
            first, known, content = database.execute(query, (place,)).fetchone()
            if len(own := _decode(content)) > 1:
                self._put(first, [ResourceGroup.from_resources([one], known) for one in own])
            database.execute("INSERT INTO rivals VALUES (?, ?)", (own[place - first].key, place))
        query = "SELECT key, place, known, content FROM rivals JOIN groups USING (place) ORDER BY key, place"
        for versions in (own for _, rows in groupby(database.execute(query), itemgetter(0)) for own in _versions(rows)):
            winner = versions[0]
            for other in versions[1:]:
                winner = other if other[1].supersedes(winner[1]) else winner
            earliest = min(known for (known, _), _ in versions)
            for (known, place), _version in versions:
                if (known, place) > winner[0]:
                    self.resource_count -= database.execute("DELETE FROM groups WHERE place = ?", (place,)).rowcount
                else:
                    query = "UPDATE groups SET stands = ?, corrects = ? WHERE place = ?"
                    database.execute(query, (place == winner[0][1], known > earliest, place))

    def dead_letters(self) -> Iterator[DeadLetter]:
        rows = self._database.execute("SELECT content FROM letters")
        return (msgspec.msgpack.decode(content, type=DeadLetter) for (content,) in rows)

    def refusals(self) -> Iterator[Refusal]:
        return (refusal for letter in self.dead_letters() for refusal in letter.refusals)

    def resources_in_time_order(self, skip: int = 0) -> Iterator[tuple[int, bool, list[Resource]]]:
        """Yield each version up to the one that stands: when it became known, and whether an earlier one was."""
        query = "SELECT known, corrects, shared, content FROM groups ORDER BY known, place"
        for known, corrects, is_shared, content in self._database.execute(query):
            own = _decode(content)
            if skip < len(own):
                yield known, corrects or (is_shared and any(map(is_amendment, own))), own[skip:] if skip else own
            skip = skip and max(0, skip - len(own))

    def resources_after(self, time: int) -> list[Resource]:
        """Return the resources that would move the clock past a time. This reads the whole spool."""
        groups = self._database.execute("SELECT content FROM groups")
        return [resource for (content,) in groups for resource in _decode(content) if resource.latest_time() > time]

    def first_position_by_patient(self) -> dict[str, int]:
        """Return a rank for each name, by where it first comes in the files."""
        return dict(self._database.execute("SELECT patient, min(place) FROM groups GROUP BY patient"))

    def facts_by_patient(self, spec: ModelSpec) -> Iterator[tuple[str, list[Fact]]]:
        """Yield each patient's facts that stand at the end, under all their names."""
        links, definitions = list[ResourceLink](), {}
        amending: list[Resource] = []
        for (content,) in self._database.execute("SELECT content FROM groups WHERE stands AND shared"):
            for resource in _decode(content):
                links += resource.links
                if is_amendment(resource):
                    amending.append(resource)
                if not resource.patient:
                    definitions[resource.key] = resource
        aliases = resolve_aliases(links)
        self._database.execute("CREATE TABLE IF NOT EXISTS aliases (name TEXT PRIMARY KEY, own TEXT) WITHOUT ROWID")
        self._database.executemany("REPLACE INTO aliases VALUES (?, ?)", ((n, a.patient) for n, a in aliases.items()))
        query = """
            SELECT coalesce(own, patient), content FROM groups LEFT JOIN aliases ON name = patient
            WHERE stands AND patient IS NOT NULL ORDER BY 1
        """
        as_sent = (
            (patient, [resource for _, content in rows for resource in _decode(content)])
            for patient, rows in groupby(self._database.execute(query), itemgetter(0))
        )
        amendments = Amendments(amending, lambda name: aliases[name].patient if name in aliases else name)
        for patient, own in amendments.apply_by_patient(as_sent):
            itself = PatientAlias(patient)
            facts = [fact for one in own for fact in aliases.get(one.patient or "", itself).filter_facts(one.facts)]
            yield patient, facts + derive_facts(spec, own, lambda keys: filter(None, map(definitions.get, keys)))


def _repeated(checksums: "array[int]") -> list[int]:
    """Return the places of the resources whose keys may come more than once."""
    every = np.frombuffer(checksums, np.uintc)
    ordered = np.sort(every)
    twice = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    # A table of their low bits rules out most places, with no second sort.
    likely = np.zeros(2**24, np.bool_)
    likely[twice % len(likely)] = True
    places = np.flatnonzero(likely[every % len(likely)])
    found: list[int] = places[np.isin(every[places], twice)].tolist()
    return found


def _versions(rows: Iterable[Any]) -> Iterable[list[tuple[tuple[int, int], ResourceVersion]]]:
    """Split the rows of one key into those that are versions of one another, each with its place in a replay."""
    rivals = [((known, place), _decode(content)[0]) for _, place, known, content in rows]
    standing, groups = dict[str, Resource](), defaultdict(list)
    for _, resource in rivals:
        standing |= {one.key: one for one in resolve_conflict(standing, resource)} if resource.series else {}
    for place, resource in rivals:
        groups[resource.series_key if resource.series_key in standing else resource.key].append(
            (place, resource.version)
        )
    return groups.values()
