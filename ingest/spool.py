"""Holds a stream's resources on disk, and gives them back in order of time or by patient."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from hashlib import blake2b
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import msgspec

from ingest.chunks import Chunk
from wardcast.model.derivation import derived_facts
from wardcast.model.events import DeadLetter, Refusal
from wardcast.model.facts import Fact
from wardcast.model.identities import Alias, find_aliases
from wardcast.model.notes import Link
from wardcast.model.resource import Resource, ResourceVersion, contest
from wardcast.model.spec import ModelSpec
from wardcast.model.times import ALWAYS

_CELLS_A_STATEMENT = 5 * 100
_decode = msgspec.msgpack.Decoder(Resource).decode


@contextmanager
def spooled(chunks: Iterable[Chunk]) -> Iterator["Spool"]:
    # SQLite unlinks an unnamed database as it opens it, so even a kill leaves no patient data behind.
    with closing(sqlite3.connect("")) as database:
        yield Spool(database, chunks)


class Spool:
    def __init__(self, database: sqlite3.Connection, chunks: Iterable[Chunk]) -> None:
        self._database = database
        self.events = self.refused = 0
        self.ignored: Counter[str] = Counter()
        self.last_known = ALWAYS
        self._digest = blake2b(digest_size=16)
        database.executescript(
            """
            PRAGMA page_size = 32768;
            PRAGMA threads = 2;
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -32768;
            CREATE TABLE resources (key TEXT, patient TEXT, known INTEGER, content BLOB, shared, stands, corrects);
            CREATE TABLE letters (content BLOB);
            """
        )
        for chunk in chunks:
            self._add(chunk)
        self._settle_versions()
        self.size: int = database.execute("SELECT count(*) FROM resources").fetchone()[0]

    @property
    def digest(self) -> str:
        """Names the content, so that a replay resumes only on the same input read the same way."""
        return self._digest.hexdigest()

    def _add(self, chunk: Chunk) -> None:
        self.events += chunk.events
        self.refused += sum(len(letter.refusals) for letter in chunk.letters)
        self.ignored += chunk.ignored
        self.last_known = max(self.last_known, chunk.last_known)
        self._digest.update(b"".join(chunk.cells[3::5]))
        self._database.executemany("INSERT INTO letters VALUES (?)", zip(map(msgspec.msgpack.encode, chunk.letters)))
        for start in range(0, len(chunk.cells), _CELLS_A_STATEMENT):
            cells = chunk.cells[start : start + _CELLS_A_STATEMENT]
            values = ", ".join(["(?, ?, ?, ?, ?, 1, 0)"] * (len(cells) // 5))
            self._database.execute(f"INSERT INTO resources VALUES {values}", cells)

    def _settle_versions(self) -> None:
        """Decide in file order which version of each resource stands, since sorting loses that order."""
        self._database.executescript(
            """
            CREATE TABLE repeated (key TEXT PRIMARY KEY) WITHOUT ROWID;
            INSERT INTO repeated SELECT key FROM resources GROUP BY key HAVING count(*) > 1;
            CREATE TABLE rivals AS SELECT key, rowid AS row, known, content FROM resources WHERE key IN repeated;
            """
        )
        rivals = self._database.execute("SELECT * FROM rivals ORDER BY key, row")
        for versions in (own for _, group in groupby(rivals, itemgetter(0)) for own in _versions(group)):
            winner = versions[0]
            for other in versions[1:]:
                winner = other if other[1].replaces(winner[1]) else winner
            earliest = min(known for (known, _), _ in versions)
            for (known, row), _version in versions:
                if (known, row) > winner[0]:
                    self._database.execute("DELETE FROM resources WHERE rowid = ?", (row,))
                else:
                    query = "UPDATE resources SET stands = ?, corrects = ? WHERE rowid = ?"
                    self._database.execute(query, (row == winner[0][1], known > earliest, row))

    def letters(self) -> Iterator[DeadLetter]:
        rows = self._database.execute("SELECT content FROM letters")
        return (msgspec.msgpack.decode(content, type=DeadLetter) for (content,) in rows)

    def refusals(self) -> Iterator[Refusal]:
        return (refusal for letter in self.letters() for refusal in letter.refusals)

    def in_order(self, skip: int = 0) -> Iterator[tuple[int, bool, Resource]]:
        """Yield each version up to the one that stands: when it became known, and whether an earlier one was."""
        rows = self._database.execute("SELECT known, corrects, content FROM resources ORDER BY known, rowid")
        return ((known, corrects, _decode(content)) for known, corrects, content in islice(rows, skip, None))

    def first_seen(self) -> dict[str, int]:
        """Return a rank for each name, by where it first comes in the files."""
        return dict(self._database.execute("SELECT patient, min(rowid) FROM resources GROUP BY patient"))

    def by_patient(self, spec: ModelSpec) -> Iterator[tuple[str, list[Fact]]]:
        """Yield each patient's facts that stand at the end, under all their names."""
        links, definitions = list[Link](), {}
        for (content,) in self._database.execute("SELECT content FROM resources WHERE stands AND shared"):
            links += (resource := _decode(content)).links
            if not resource.patient:
                definitions[resource.key] = resource
        aliases = find_aliases(links)
        self._database.execute("CREATE TABLE IF NOT EXISTS aliases (name TEXT PRIMARY KEY, own TEXT) WITHOUT ROWID")
        self._database.executemany("REPLACE INTO aliases VALUES (?, ?)", ((n, a.patient) for n, a in aliases.items()))
        query = """
            SELECT coalesce(own, patient), content FROM resources LEFT JOIN aliases ON name = patient
            WHERE stands AND patient IS NOT NULL ORDER BY 1
        """
        for patient, rows in groupby(self._database.execute(query), itemgetter(0)):
            own, itself = [_decode(content) for _, content in rows], Alias(patient)
            facts = [fact for one in own for fact in aliases.get(one.patient or "", itself).counted(one.facts)]
            yield patient, facts + derived_facts(spec, own, lambda keys: filter(None, map(definitions.get, keys)))


def _versions(rows: Iterable[Any]) -> Iterable[list[tuple[tuple[int, int], ResourceVersion]]]:
    """Split the rows of one key into those that are versions of one another, each with its place in a replay."""
    rivals = [((known, row), _decode(content)) for _, row, known, content in rows]
    standing, groups = dict[str, Resource](), defaultdict(list)
    for _, resource in rivals:
        standing |= {one.key: one for one in contest(standing, resource)} if resource.series else {}
    for place, resource in rivals:
        groups[resource.key_apart if resource.key_apart in standing else resource.key].append((place, resource.version))
    return groups.values()
