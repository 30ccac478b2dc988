"""Wardcast in the test's own process: a reader, an updater and a risk service on a real store.

The test moves the clock. Times that a test gives are hours from `fhir.ORIGIN`, and `who` is a patient's id.
"""

from collections import Counter
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from tests.support.feeds.fhir import at, encoded
from tests.support.spools import spool_files
from tests.support.stored_lessons import load_lesson_rows
from tests.support.stored_slices import load_slices
from wardcast import shipped
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.items import refusal_of, resources_of
from wardcast.ingest.mapping.site_file import DEFAULT_SITE
from wardcast.records.times import ALWAYS, HOUR
from wardcast.serving.risks.risk_service import RiskService
from wardcast.serving.risks.worklist import build_worklist
from wardcast.spec.loading import parse_spec
from wardcast.store.caching.cache import LocalCache
from wardcast.store.database import open_store
from wardcast.store.learning import holds, lessons
from wardcast.store.records import patient_records
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model
from wardcast.updater.runners.replay import replay_resources

MODELS = Path(__file__).parent / "models"
_UNOBSERVED_BYTE = 255


@cache
def source(name):
    """Return the `ModelSource` of a shipped model, or of one of the small models in `MODELS`."""
    is_shipped = name in shipped.list_model_names()
    return shipped.load_model_source(name if is_shipped else str(MODELS / f"{name}.yaml"))


def edited(name, *replacements):
    """Return the unfitted `ModelSource` of a model file in which each (old, new) pair of texts is replaced."""
    text = source(name).text
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return shipped.ModelSource("model.yaml", text, parse_spec(text, "model.yaml"), None, False)


class Pipeline(ExitStack):
    """One model, running on the store at `path`. Tests get one from the `pipeline` fixture, and call it `run`.

    `model` is a name or a `ModelSource`, and other keyword arguments are fields of `UpdaterMode`, such as `frozen`.

    Attributes:
        path: The store's SQLite file, or its URL.
        store: The open store.
        stored: The model as it is registered there.
        model: Its compiled model file.
        reader: Turns events into resources.
        updater: Applies resources, and learns.
        risk_service: Answers for patients, as the API would.

    """

    def __init__(self, path, model="icu-sepsis", site=DEFAULT_SITE, **mode):
        super().__init__()
        self.path = path
        self._mode = UpdaterMode(**mode)
        self._site = site
        self.store = self.enter_context(open_store(str(path), updating=True))
        self.restart(model)

    def restart(self, model=None):
        """Forget all that is held in memory, as a new process would. With a `model`, register that one first."""
        if model:
            self.stored = register_model(self.store, source(model) if isinstance(model, str) else model)
            self.model = self.stored.model
            self.reader = EventReader(self.model.layout, self._site)
        risk_cache = LocalCache()
        self.updater = Updater(self.store, self.stored, self._mode, risk_cache)
        self.risk_service = RiskService(
            self.store, self.stored, risk_cache, lambda: self.updater.clock, lambda: False, lambda: self.updater.outage
        )
        self.updater.apply((), ALWAYS)

    def send(self, events, now=None):
        """Apply one batch of events, none of which may be refused, and return what the updater says it accepted.

        The clock goes to the hour `now`, or else follows the events.
        """
        items = [item for event in events for item in self.reader.read(encoded(event), "test")]
        assert not [refusal for refusal in map(refusal_of, items) if refusal]
        resources = [resource for item in items for resource in resources_of(item)]
        if now is None:
            time = max((resource.known_time_range()[1] for resource in resources), default=ALWAYS)
        else:
            time = at(now)
        accepted = self.updater.apply_and_rescore(resources, time)
        if resources and self.updater.mode.live:
            # The live writer's idle tick. It makes any review of an outage that a busy updater has put off.
            self.updater.apply_and_rescore((), time)
        return accepted

    def send_files(self, *paths):
        """Replay some files in order of time, as `wardcast replay` does."""
        with spool_files(self.reader, *paths) as spool:
            stream = spool.batches_in_time_order()
            replay_resources(self.updater, stream, spool.correction_times, spool.digest, 0, spool.last_known)

    def tick(self, now):
        """Move the clock to the hour `now`, with no events."""
        self.send([], now)

    def learn_all(self):
        """Release every lesson that is on hold, and move the clock past the next revision."""
        every_interval = range(len(self.model.intervals))
        with self.store.write() as connection:
            lessons.release(connection, self.stored.id, every_interval)
        self.updater.apply((), self.updater.clock + self.model.spec.learning.revise_every)

    def values(self, variable, who="p"):
        """Return a patient's stored (hour, value) pairs for one variable, in order."""
        with self.store.read() as connection:
            facts = patient_records.load_direct_facts(connection, self.stored.id, who)
        return sorted(((fact.effective - at(0)) / HOUR, fact.value) for fact in facts if fact.variable == variable)

    def risk(self, who="p"):
        """Return the API's answer for a patient."""
        return self.risk_service.build_response(*self.risk_service.resolve_patient(who))

    def probabilities(self, who="p"):
        """Return a patient's probability at each of the model's horizons."""
        return [risk.probability for risk in self.risk(who).risks]

    def worklist(self):
        """Return (patient, status, risks) for each patient in care, in the worklist's order."""
        worklist = build_worklist(self.risk_service, 0, None, None, detail=False)
        return [(entry.patient, entry.status, entry.risks) for entry in worklist.patients]

    def slices(self):
        """Return every stored slice, by (patient, end time)."""
        with self.store.read() as connection:
            return {(who, closed.time): closed for who, closed in load_slices(connection, self.stored.id)}

    def findings(self):
        """Return the findings of every slice that has them, by (patient, end time)."""
        return {key: closed.findings for key, closed in self.slices().items() if closed.findings}

    def state(self, node, hours, who="p"):
        """Return the name of a node's state in the slice that ends at `hours`, or None if it is unobserved."""
        column = list(self.model.spec.nodes).index(node)
        number = self.findings()[who, at(hours)][column]
        return None if number == _UNOBSERVED_BYTE else self.model.discretiser.states[node][number]

    def records(self):
        """Return the `PredictionLog` of every slice that has a recorded risk, by (patient, end time)."""
        return {key: closed.prediction_log for key, closed in self.slices().items() if closed.prediction_log}

    def lesson_rows(self):
        """Return the model's stored lessons, oldest first, including those that take others back."""
        with self.store.read() as connection:
            return load_lesson_rows(connection, self.stored)

    def lessons(self):
        """Return the net weight of each (patient, time, interval, findings, label) that has not been taken back."""
        weights = Counter()
        for row in self.lesson_rows():
            weights[row.patient, row.time, row.interval, row.findings, row.label] += row.weight
        return {key: weight for key, weight in weights.items() if weight}

    def holds(self):
        """Return the holds that are keeping lessons from being learned."""
        with self.store.read() as connection:
            return holds.list_active(connection, self.stored.id)
