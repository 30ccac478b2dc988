"""The reader, updater and board on a real store, with a clock that the test moves."""

from collections import Counter
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from sqlalchemy import select

from tests.support.feeds.fhir import at, encoded
from wardcast import shipped
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.chunks import read_files
from wardcast.ingest.files.spool import open_spool
from wardcast.ingest.items import refusal_of, resources_of
from wardcast.ingest.mapping.site_file import DEFAULT_SITE
from wardcast.records.times import ALWAYS, HOUR
from wardcast.serving.risks.risk_service import RiskService
from wardcast.serving.risks.worklist import build_worklist
from wardcast.spec.loading import parse_spec
from wardcast.store import tables
from wardcast.store.caching.cache import LocalCache
from wardcast.store.database import open_store
from wardcast.store.learning import holds, lessons
from wardcast.store.records import patient_records, slices
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model
from wardcast.updater.runners.replay import replay_resources

MODELS = Path(__file__).parent / "models"


@cache
def source(name):
    return shipped.load_model_source(name if name in shipped.list_model_names() else str(MODELS / f"{name}.yaml"))


def edited(name, *replacements):
    """A model file with each (old, new) pair of texts replaced."""
    text = source(name).text
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return shipped.ModelSource("model.yaml", text, parse_spec(text, "model.yaml"), None, False)


class Pipeline(ExitStack):
    def __init__(self, path, model="icu-sepsis", site=DEFAULT_SITE, **mode):
        super().__init__()
        self.path, self._mode, self._site = path, UpdaterMode(**mode), site
        self.store = self.enter_context(open_store(str(path), updating=True))
        self.restart(model)

    def restart(self, model=None):
        if model:
            self.stored = register_model(self.store, source(model) if isinstance(model, str) else model)
            self.model, self.reader = self.stored.model, EventReader(self.stored.model.layout, self._site)
        risks = LocalCache()
        self.updater = Updater(self.store, self.stored, self._mode, risks)
        self.board = RiskService(
            self.store, self.stored, risks, lambda: self.updater.clock, lambda: False, lambda: self.updater.outage
        )
        self.updater.apply((), ALWAYS)

    def send(self, events, now=None):
        """Apply one batch. The clock goes to `now`, in hours, or else follows the events."""
        items = [item for event in events for item in self.reader.read(encoded(event), "test")]
        assert not list(filter(None, map(refusal_of, items)))
        resources = [resource for item in items for resource in resources_of(item)]
        time = max((r.known_time_range()[1] for r in resources), default=ALWAYS) if now is None else at(now)
        accepted = self.updater.apply_and_rescore(resources, time)
        if resources and self.updater.mode.live:
            # The live writer's idle tick. It makes any review of an outage that a busy updater has put off.
            self.updater.apply_and_rescore((), time)
        return accepted

    def send_files(self, *paths):
        with open_spool(read_files(self.reader, paths, lambda *_: None)) as spool:
            replay_resources(self.updater, spool.resources_in_time_order(), spool.digest, 0, spool.last_known)

    def values(self, variable, who="p"):
        with self.store.read() as connection:
            facts = patient_records.load_direct_facts(connection, self.stored.id, who)
        return sorted(((fact.effective - at(0)) / HOUR, fact.value) for fact in facts if fact.variable == variable)

    def tick(self, now):
        self.send([], now)

    def learn_all(self):
        """Release whatever waits, and pass one revision."""
        with self.store.write() as connection:
            lessons.release_or_discard(
                connection, self.stored.id, range(len(self.model.intervals)), lessons.LessonState.RELEASED
            )
        self.updater.apply((), self.updater.clock + self.model.spec.learning.revise_every)

    def risk(self, who="p"):
        return self.board.build_response(*self.board.resolve_patient(who))

    def worklist(self):
        return [
            (one.patient, one.status, one.risks)
            for one in build_worklist(self.board, 0, None, None, detail=False).patients
        ]

    def probabilities(self, who="p"):
        return [risk.probability for risk in self.risk(who).risks]

    def slices(self):
        with self.store.read() as connection:
            return {(who, one.time): one for who, one in slices.stream_all(connection, self.stored.id)}

    def findings(self):
        return {key: one.findings for key, one in self.slices().items() if one.findings}

    def state(self, node, hours, who="p"):
        number = self.findings()[who, at(hours)][list(self.model.spec.nodes).index(node)]
        return None if number == 255 else self.model.discretiser.states[node][number]

    def records(self):
        return {key: one.prediction_log for key, one in self.slices().items() if one.prediction_log}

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
            return holds.list_active(connection, self.stored.id)
