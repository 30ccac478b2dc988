"""Reads events and files as `check` does."""

from functools import cache

from tests.support.feeds.fhir import at, encoded
from tests.support.pipeline import source
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.ingest.checks.dry_run import build_check_report
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files import chunks, input_files
from wardcast.ingest.files.spool import open_spool
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, Site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.records.events import Event
from wardcast.records.times import HOUR, NEVER


@cache
def layout(model="icu-sepsis"):
    return Layout(source(model).spec)


def site(**keys):
    return Site.model_validate(keys)


def checked(*paths, model="icu-sepsis", local=DEFAULT_SITE, encoding=None):
    reader = EventReader(layout(model), local, MappingSurvey())
    with open_spool(chunks.read_files(reader, input_files.find_files(paths), lambda *_: None, encoding)) as spool:
        return build_check_report(reader, spool)


def hours(time):
    return None if time == NEVER else (time - at(0)) / HOUR


class Read:
    """What stands after some events."""

    def __init__(self, *events, model="icu-sepsis", local=DEFAULT_SITE):
        self.layout = layout(model)
        reader = EventReader(self.layout, local)
        with open_spool([chunks.read_chunk(reader, [Event("here", encoded(event)) for event in events])]) as spool:
            self.patients = {patient: facts for patient, facts in spool.facts_by_patient(self.layout.spec) if facts}
            self.ignored, self.refused = dict(spool.ignored_by_reason), [refusal.reason for refusal in spool.refusals()]

    def values(self, variable, who="p"):
        """Each (hour, value), in order."""
        assert not self.refused
        return sorted((hours(f.effective), f.value) for f in self.patients.get(who, ()) if f.variable == variable)

    def episodes(self, who="p", now=70):
        assert not self.refused
        return find_episodes(self.layout, facts_to_array(self.layout, self.patients.get(who, ())), at(now))

    def stays(self, who="p", now=70):
        return [(hours(episode.start), hours(episode.end)) for episode in self.episodes(who, now)]
