"""One thing that a row says, and the resource that it makes. An error's message continues a sentence."""

from typing import NamedTuple

from ingest.codes import ANY, MEDICATIONS, NAME
from ingest.fhir.content import NO_VALUE, WITHOUT_FACTS, Content, stage_of, unbound
from ingest.fhir.elements import Coding, Concept, Condition, Observation, Period, Quantity, codes_of
from ingest.fhir.encounters import stay_facts
from ingest.fhir.observations import Observations
from ingest.fhir.occurrences import read_condition
from ingest.fhir.patients import birth_facts, death_facts, sex_facts
from ingest.items import digest
from ingest.tables.cells import plain_code, plain_number
from ingest.tables.dates import iso_time
from ingest.tables.rows import Row
from ingest.terms import Terms
from ingest.values import split_quantity
from wardcast.model.facts import DATED, Fact, end_of
from wardcast.model.notes import Visit
from wardcast.model.resource import Resource, ResourceVersion, Stage
from wardcast.model.times import NEVER

_SEXES = {"f": "female", "m": "male", "w": "female"}


class Entry(NamedTuple):
    kind: str  # a resource type, or an element of Patient
    code: Concept = Concept()
    value: str | None = None
    coded: Concept | None = None
    unit: str | None = None
    time: str | None = None
    end: str | None = None
    known: str | None = None
    status: str | None = None
    places: tuple[str, ...] = ()
    own_id: str | None = None
    visit: str | None = None


class Entries:
    def __init__(self, terms: Terms) -> None:
        self.terms, self._observations = terms, Observations(terms)

    def iso(self, row: Row, cell: str | None) -> str | None:
        return iso_time(cell, self.terms.site.dates or row.dates) if cell else None

    def read(self, row: Row, patient: str, entry: Entry) -> tuple[Resource | None, str | None]:
        """Return an entry's resource, and why it gives the model nothing, if so."""
        entry = entry._replace(status=entry.status and entry.status.replace(" ", "-").replace("_", "-"))
        stage = stage_of(entry.status)
        content = (
            Content(stage, None, ignored=WITHOUT_FACTS[stage])
            if stage in WITHOUT_FACTS
            else self._content(row, entry, stage)
        )
        is_person = entry.kind in ("gender", "birthDate", "deceased")
        said = [fact for fact in content.facts if not fact.variable.endswith(end_of(""))]
        own = digest("row", patient, entry.kind) if is_person else entry.own_id
        if content.ignored and not (own and (content.notes or stage >= Stage.CORRECTED)):
            return None, content.ignored
        key = f"{'Patient' if is_person else entry.kind}/{own or digest('row', patient, said or content.notes)}"
        version = ResourceVersion(None, content.issued, None, content.stage)
        return Resource(
            key, version, patient if content.facts or content.notes else None, content.facts, content.notes
        ), content.ignored

    def _content(self, row: Row, entry: Entry, stage: Stage) -> Content:
        terms = self.terms
        match entry.kind:
            case "Observation":
                return self._observation(row, entry)
            case "Encounter":
                return self._encounter(row, entry)
            case "Condition":
                onset, abated, recorded = (self.iso(row, cell) for cell in (entry.time, entry.end, entry.known))
                # A day alone is when it was coded, as often as not. Its visit says more.
                onset = None if entry.visit and onset and not terms.stamps.is_fine(onset) else onset
                condition = Condition(
                    code=entry.code, onset_date_time=onset, abatement_date_time=abated, recorded_date=recorded
                )
                return read_condition(terms, self._observations, condition, entry.visit)
            case "gender":
                value = (entry.value or "").casefold()
                facts = sex_facts(terms, [(NAME, value), (ANY, value), (None, _SEXES.get(value))])
                if not facts and value not in ("", "u", "o", "unknown", "other") and row.layout != "omop":
                    raise terms.values.unknown_category(terms.codes.variables("gender")[0], value)
            case "birthDate":
                facts = birth_facts(terms, self.iso(row, entry.value))
            case "deceased":
                facts = death_facts(terms, self.iso(row, entry.time), dead=True)
            case _:
                own = MEDICATIONS if entry.kind == "Medication" else (entry.kind,)
                names = sorted(
                    {match.name for kind in own for match in terms.codes.matches(kind, codes_of(entry.code))}
                )
                if not names:
                    return Content(stage, None, ignored=unbound(entry.kind))
                time = terms.stamps.instant(self.iso(row, entry.time), "time")
                known = max(time, terms.stamps.earliest(self.iso(row, entry.known)) or time)
                facts = [Fact(name, DATED, time, known) for name in names]
                if entry.end and (starts := terms.spec.episode.starts) in names:  # a cohort's follow-up
                    end = max(time, terms.stamps.instant(self.iso(row, entry.end), "end"))
                    facts.append(Fact(end_of(starts), float(time), end, max(known, end)))
        return Content(stage, None, tuple(facts), ignored=None if facts else NO_VALUE)

    def _observation(self, row: Row, entry: Entry) -> Content:
        match, quantity, text, coded = self._observations.match(entry.code, ()), None, None, None
        if not match:
            return self._observations.read(Observation(code=entry.code, value_quantity=Quantity(unit=entry.unit)))
        if not self.terms.spec.variables[match.name].is_number:
            texts = dict.fromkeys([entry.value, plain_code(entry.value)]) if entry.value else {}
            sent = [(system, own) for own in texts for system in (NAME, ANY)] + codes_of(entry.coded)
            coded = Concept(tuple(Coding(*code) for code in sent)) if sent else None
        elif entry.value:
            text = plain_number(entry.value, row.decimal)
            if (found := split_quantity(text)) and entry.unit is not None and not found[1]:
                quantity, text = Quantity(found[0], entry.unit), None
        observation = Observation(
            code=entry.code, status=entry.status, value_quantity=quantity, value_string=text,
            value_codeable_concept=coded, effective_date_time=self.iso(row, entry.time),
            issued=self.iso(row, entry.known),
        )  # fmt: skip
        return self._observations.read(observation)

    def _encounter(self, row: Row, entry: Entry) -> Content:
        terms, codes = self.terms, codes_of(entry.code)
        values = terms.codes.place(entry.places)
        if terms.survey and entry.places and not values:
            terms.survey.locations[entry.places[0][:200]] += 1
        values |= terms.codes.visit(dict.fromkeys(("class", "type", "serviceType"), codes), nested=bool(entry.visit))
        for name in (name for system, name in codes if system == NAME and name in terms.spec.variables):
            if terms.spec.variables[name].categories:
                if (number := terms.codes.category(name, [(NAME, entry.value), (ANY, entry.value)])) is None:
                    raise terms.values.unknown_category(name, entry.value or "")
                values = {name: float(number)}
        period = Period(self.iso(row, entry.time), self.iso(row, entry.end))
        facts, notes = stay_facts(terms, values.items(), period, over=False), tuple[Visit, ...]()
        if period.start and (facts or entry.own_id):
            end = terms.stamps.read(period.end).latest if period.end else NEVER
            notes = (Visit(entry.visit, terms.stamps.read(period.start).middle, end),)
        ignored = None if facts else unbound("Encounter")
        return Content(Stage.FINAL if period.end else Stage.PRELIMINARY, None, tuple(facts), notes, ignored)
