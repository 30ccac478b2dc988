"""Reads events and files into facts as `wardcast check` does, with no store. Times are hours from `fhir.ORIGIN`."""

from functools import cache

from tests.support.feeds.fhir import at, encoded
from tests.support.pipeline import source
from tests.support.spools import spool_files
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.ingest.checks.dry_run import build_check_report
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files import chunks
from wardcast.ingest.files.spool import open_spool
from wardcast.ingest.mapping.codes import MEDICATION_RESOURCE_TYPES
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, Site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.records.events import Event
from wardcast.records.times import HOUR, NEVER


@cache
def layout(model="icu-sepsis"):
    """Return the `Layout` of a shipped or test model, which is what a reader needs to know of it."""
    return Layout(source(model).spec)


def site(**keys):
    """Return the `Site` that a site file with these top-level keys would give."""
    return Site.model_validate(keys)


def checked(*paths, model="icu-sepsis", local=DEFAULT_SITE, encoding=None):
    """Return the report of `wardcast check` on some files or folders, with `local` as the site file."""
    reader = EventReader(layout(model), local, MappingSurvey())
    with spool_files(reader, *paths, encoding=encoding) as spool:
        return build_check_report(reader, spool)


def hours(time):
    """Return an instant as hours from the origin, or None for `NEVER`."""
    return None if time == NEVER else (time - at(0)) / HOUR


class Read:
    """The facts that are current after some events, each of which is a FHIR resource, text or bytes.

    Attributes:
        layout: That of the model for which they were read.
        patients: The facts of each patient who has any.
        ignored: How many items were passed over, by reason.
        refused: The reason for each refusal.

    """

    def __init__(self, *events, model="icu-sepsis", local=DEFAULT_SITE):
        self.layout = layout(model)
        reader = EventReader(self.layout, local)
        chunk = chunks.read_chunk(reader, [Event("here", encoded(event)) for event in events])
        with open_spool([chunk]) as spool:
            self.patients = {
                patient: list(facts) for patient, facts in spool.facts_by_patient(self.layout.spec) if facts
            }
            self.ignored = dict(spool.ignored_by_reason)
            self.refused = [refusal.reason for refusal in spool.refusals()]

    def values(self, variable, who="p"):
        """Return a patient's (hour, value) pairs for one variable, in order. Nothing may have been refused."""
        assert not self.refused
        facts = self.patients.get(who, ())
        return sorted((hours(fact.effective), fact.value) for fact in facts if fact.variable == variable)

    def episodes(self, who="p", now=70):
        """Return a patient's episodes as they are at the hour `now`. Nothing may have been refused."""
        assert not self.refused
        facts = facts_to_array(self.layout, self.patients.get(who, ()))
        return find_episodes(self.layout, facts, at(now))

    def stays(self, who="p", now=70):
        """Return the (start, end) hours of a patient's episodes. The end is None while one is open."""
        return [(hours(episode.start), hours(episode.end)) for episode in self.episodes(who, now)]


def map_medications(mapper, codes, *, names=(), routes=()):
    """Return the variables that a drug with these codes and names counts as, each with the value 1."""
    return {
        binding.variable_name: 1
        for resource_type in MEDICATION_RESOURCE_TYPES
        for binding in mapper.find_bindings(resource_type, codes, names=names, routes=routes)
    }
