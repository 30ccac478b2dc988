"""Reads events and files as `check` does."""

from functools import cache

from ingest import chunks, files
from ingest.check import check
from ingest.reader import Reader
from ingest.site import NO_SITE, Site
from ingest.spool import spooled
from ingest.survey import Survey
from tests.fhir import at, encoded
from tests.pipeline import source
from wardcast.model.chart import as_array
from wardcast.model.episodes import find_episodes
from wardcast.model.events import Event
from wardcast.model.layout import Layout
from wardcast.model.times import HOUR, NEVER


@cache
def layout(model="icu-sepsis"):
    return Layout(source(model).spec)


def site(**keys):
    return Site.model_validate(keys)


def checked(*paths, model="icu-sepsis", local=NO_SITE, encoding=None):
    reader = Reader(layout(model), local, Survey())
    with spooled(chunks.read_files(reader, files.find_files(paths), lambda *_: None, encoding)) as spool:
        return check(reader, spool)


def hours(time):
    return None if time == NEVER else (time - at(0)) / HOUR


class Read:
    """What stands after some events."""

    def __init__(self, *events, model="icu-sepsis", local=NO_SITE):
        self.layout = layout(model)
        reader = Reader(self.layout, local)
        with spooled([chunks.pack(reader, [Event("here", encoded(event)) for event in events])]) as spool:
            self.patients = {patient: facts for patient, facts in spool.by_patient(self.layout.spec) if facts}
            self.ignored, self.refused = dict(spool.ignored), [refusal.reason for refusal in spool.refusals()]

    def values(self, variable, who="p"):
        """Each (hour, value), in order."""
        assert not self.refused
        return sorted((hours(f.effective), f.value) for f in self.patients.get(who, ()) if f.variable == variable)

    def episodes(self, who="p", now=70):
        assert not self.refused
        return find_episodes(self.layout, as_array(self.layout, self.patients.get(who, ())), at(now))

    def stays(self, who="p", now=70):
        return [(hours(episode.start), hours(episode.end)) for episode in self.episodes(who, now)]
