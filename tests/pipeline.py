"""The reader, updater and board on a real store, with a clock that the test moves."""

from collections import Counter
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from sqlalchemy import select

from ingest.chunks import read_files
from ingest.items import refusal_of, resources_of
from ingest.reader import Reader
from ingest.site import NO_SITE
from ingest.spool import spooled
from serving.board import Board
from serving.worklist import worklist
from tests.fhir import at, encoded
from updater.core import Mode, Updater
from updater.enrolment import enrol
from updater.replay import replay
from wardcast import shipped
from wardcast.model.modelfile import parse_spec
from wardcast.model.times import ALWAYS, HOUR
from wardcast.store import charts, holds, lessons, slices, tables
from wardcast.store.cache import LocalCache
from wardcast.store.database import open_store

MODELS = Path(__file__).parent / "models"


@cache
def source(name):
    return shipped.find(name if name in shipped.names() else str(MODELS / f"{name}.yaml"))


def edited(name, *replacements):
    """A model file with each (old, new) pair of texts replaced."""
    text = source(name).text
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return shipped.Source("model.yaml", text, parse_spec(text, "model.yaml"), None, False)


class Pipeline(ExitStack):
    def __init__(self, path, model="icu-sepsis", site=NO_SITE, **mode):
        super().__init__()
        self.path, self._mode, self._site = path, Mode(**mode), site
        self.store = self.enter_context(open_store(str(path), updating=True))
        self.restart(model)

    def restart(self, model=None):
        if model:
            self.stored = enrol(self.store, source(model) if isinstance(model, str) else model)
            self.model, self.reader = self.stored.model, Reader(self.stored.model.layout, self._site)
        risks = LocalCache()
        self.updater = Updater(self.store, self.stored, self._mode, risks)
        self.board = Board(
            self.store, self.stored, risks, lambda: self.updater.clock, lambda: False, lambda: self.updater.outage
        )
        self.updater.apply((), ALWAYS)

    def send(self, events, now=None):
        """Apply one batch. The clock goes to `now`, in hours, or else follows the events."""
        items = [item for event in events for item in self.reader.read(encoded(event), "test")]
        assert not list(filter(None, map(refusal_of, items)))
        resources = [resource for item in items for resource in resources_of(item)]
        time = max((r.known()[1] for r in resources), default=ALWAYS) if now is None else at(now)
        won = self.updater.apply(resources, time)
        self.updater.apply((), time)
        return won

    def send_files(self, *paths):
        with spooled(read_files(self.reader, paths, lambda *_: None)) as spool:
            replay(self.updater, spool.in_order(), spool.digest, 0, spool.last_known)

    def values(self, variable, who="p"):
        with self.store.read() as connection:
            facts = charts.stated(connection, self.stored.id, who)
        return sorted(((fact.effective - at(0)) / HOUR, fact.value) for fact in facts if fact.variable == variable)

    def tick(self, now):
        self.send([], now)

    def learn_all(self):
        """Release whatever waits, and pass one revision."""
        with self.store.write() as connection:
            lessons.decide(connection, self.stored.id, range(len(self.model.intervals)), lessons.State.RELEASED)
        self.updater.apply((), self.updater.clock + self.model.spec.learning.revise_every)

    def risk(self, who="p"):
        return self.board.answer(*self.board.identify(who))

    def worklist(self):
        return [
            (one.patient, one.status, one.risks) for one in worklist(self.board, 0, None, None, detail=False).patients
        ]

    def probabilities(self, who="p"):
        return [risk.probability for risk in self.risk(who).risks]

    def slices(self):
        with self.store.read() as connection:
            return {(who, one.time): one for who, one in slices.every(connection, self.stored.id)}

    def findings(self):
        return {key: one.findings for key, one in self.slices().items() if one.findings}

    def state(self, node, hours, who="p"):
        number = self.findings()[who, at(hours)][list(self.model.spec.nodes).index(node)]
        return None if number == 255 else self.model.state_map.states[node][number]

    def records(self):
        return {key: one.record for key, one in self.slices().items() if one.record}

    def lesson_rows(self):
        with self.store.read() as connection:
            own = select(tables.lessons).where(tables.lessons.c.model == self.stored.id)
            return connection.execute(own.order_by(tables.lessons.c.id)).all()

    def lessons(self):
        """The net weight of each (patient, time, interval, findings, label)."""
        net = Counter()
        for row in self.lesson_rows():
            net[row.patient, row.time, row.interval, row.findings, row.label] += row.weight
        return {key: weight for key, weight in net.items() if weight}

    def holds(self):
        with self.store.read() as connection:
            return holds.standing(connection, self.stored.id)
