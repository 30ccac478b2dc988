"""Works out what an audit must read for one model, and afterwards finds each score to compare in what was read."""

from collections.abc import Mapping, Sequence
from functools import cache

from wardcast.errors import WardcastError, suggest_choice
from wardcast.features.layout import Layout
from wardcast.ingest.audit.groups import GROUP_VARIABLES, GroupDirectory
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.mapping.codes import DISPLAY_SYSTEM
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.tables.bindings import ColumnBinder
from wardcast.ingest.tables.cohorts.translation import CohortTranslator
from wardcast.ingest.tables.formats.wide import NO_KNOWN_COLUMN
from wardcast.ingest.tables.parsing.durations import UNDATED_EPISODE_START
from wardcast.ingest.tables.parsing.headings import plain_name
from wardcast.ingest.tables.sheets.column_guesses import choose_unused_name
from wardcast.records.events import Refusal
from wardcast.records.facts import Fact, base_variable_name
from wardcast.records.times import ALWAYS, format_duration, parse_instant
from wardcast.shipped import DEFINITIONS_FOLDER
from wardcast.spec.audit import ANY_UNIT, AuditSpec
from wardcast.spec.loading import parse_yaml
from wardcast.spec.outcome_schema import OutcomeSpec
from wardcast.spec.schema import EpisodeSpec, NodeSpec, SharedDefinitions
from wardcast.spec.scores import find_lookbacks, list_scores_used
from wardcast.spec.variable_schema import ScoreSpec, VariableSpec
from wardcast.studies.audit.inputs import AuditInputs, ScoreInUse, ScoreRequest
from wardcast.studies.episodes import PatientHistories

_NO_OUTCOME = "no-outcome"
"""A model file needs an outcome, so an audit's has one that nothing records."""

_UNDATED_TIME = parse_instant(UNDATED_EPISODE_START)
_FOR_AUDIT = "a row with only a score to compare, or a patient's group"

_FactsByPatient = Mapping[str, Sequence[Fact]]


class AuditReading:
    """The reading for one validation's audit. Have `reader` read the files too, and give its spool to `collect`."""

    def __init__(self, model_reader: EventReader, requests: Sequence[ScoreRequest]) -> None:
        self._model_layout = model_reader.layout
        self._requests = requests
        self._variables: dict[str, VariableSpec] = {}
        self._scores: dict[str, ScoreSpec] = {}
        # By a request's name: the model's variable that it means, or else the audit's that is made for it.
        self._model_variables: dict[str, str] = {}
        self._audit_variables: dict[str, str] = {}
        for name in dict.fromkeys(request.name for request in requests):
            if variable_name := _find_model_variable(model_reader, name):
                self._model_variables[name] = variable_name
            else:
                self._add_recorded_score(name)
        for name in self._audit_variables:
            if not _find_score(name, self._model_layout.spec.scores):
                self._add_shipped_score(name)
        self.reader = EventReader(Layout(self._build_spec()), model_reader.site)

    def _add_recorded_score(self, name: str) -> None:
        """Add a variable that a column with this heading gives, or an Observation with this code or whole name."""
        spellings = [name] if "|" in name else [name, plain_name(name), f"{DISPLAY_SYSTEM}|{name}"]
        variable_name = choose_unused_name(f"{plain_name(name)[:40]}_in_use", self._variables)
        self._variables[variable_name] = VariableSpec.model_validate({"codes": spellings, "unit": ANY_UNIT})
        self._audit_variables[name] = variable_name

    def _add_shipped_score(self, name: str) -> None:
        """Add the shipped score of this name, if there is one, in case the files do not record it."""
        shipped = _load_shipped_definitions()
        if score_name := _find_score(name, shipped.scores):
            used_scores = list_scores_used([score_name], shipped.variables, shipped.scores)
            self._scores |= {used: shipped.scores[used] for used in used_scores}
            for used in find_lookbacks(shipped.variables, shipped.scores)[score_name]:
                variable = shipped.variables[used]
                # The model's own variable is preferred, since it may have the site's codes.
                model_variable = self._model_layout.spec.variables.get(used, variable)
                self._variables[used] = model_variable if _mean_the_same(model_variable, variable) else variable

    def _build_spec(self) -> AuditSpec:
        """Return a model file that places rows and patients as the model's does, and reads the audit's variables."""
        model = self._model_layout.spec
        start = model.episode.starts
        variables = self._variables | GROUP_VARIABLES | {start: model.variables[start]}
        variables[_NO_OUTCOME] = VariableSpec(resource="Condition")
        wanted = {plain_name(code.code) for variable in variables.values() for code in variable.codes}
        ignored = [heading for heading in model.table.ignore if plain_name(heading) not in {*wanted, "age"}]
        return AuditSpec.model_construct(
            name=model.name,
            step=model.step,
            variables=variables,
            scores=self._scores,
            value_set_copies=model.value_set_copies,
            episode=EpisodeSpec(starts=start, end="censors"),
            nodes={"age": NodeSpec(age="birth_date")},
            outcomes={
                _NO_OUTCOME: OutcomeSpec.model_construct(
                    variable=_NO_OUTCOME, label_lag=0, horizons=[self._model_layout.time_resolution]
                )
            },
            arcs=[],
            table=model.table.model_copy(update={"ignore": ignored}),
        )

    def reconcile(self, model_spool: Spool, audit_spool: Spool) -> list[Refusal]:
        """Return what only the audit refused. A table that only the audit can use is no longer refused by the model."""
        refusals = list(audit_spool.refusals())
        unrelated_rows = {refusal.where for refusal in refusals if NO_KNOWN_COLUMN in refusal.reason}
        model_spool.excuse_refusals(
            lambda refusal: NO_KNOWN_COLUMN in refusal.reason and refusal.where not in unrelated_rows, _FOR_AUDIT
        )
        if not self._requests:  # an Encounter that gave only a unit's name is still worth a note
            model_spool.unused_by_reason = model_spool.ignored_by_reason
        # The model's own refusals are reported already, and say the same or more.
        reported: dict[str, str] = {refusal.where: refusal.reason for refusal in model_spool.refusals()}
        return [
            refusal
            for refusal in refusals
            if refusal.where not in unrelated_rows and refusal.reason not in reported.get(refusal.where, "")
        ]

    def collect(self, spool: Spool, patients: PatientHistories) -> AuditInputs:
        """Return the audit's inputs, from its own spool and the model's `patients`."""
        model_facts = dict(patients)
        groups = GroupDirectory(self._model_layout.spec, model_facts)
        audit_facts = {}
        for patient in spool.iter_patients():
            if patient.patient_id in model_facts:
                audit_facts[patient.patient_id] = patient.derive_facts(self.reader.layout.spec)
                groups.add_patient(patient)
        scores = [self._locate_score(request, model_facts, audit_facts) for request in self._requests]
        return AuditInputs(scores, groups.find_groups)

    def _locate_score(
        self, request: ScoreRequest, model_facts: _FactsByPatient, audit_facts: _FactsByPatient
    ) -> ScoreInUse:
        """Return a score as the files record it or, failing that, as the model file or Wardcast defines it."""
        name = request.name
        if variable_name := self._model_variables.get(name):
            origin = f"read from the files, as the model's variable {variable_name}"
            return ScoreInUse(request, origin, self._model_layout, variable_name, model_facts, self._model_layout)
        if self._audit_variables[name] in _list_recorded(audit_facts):
            origin = "read from the files"
            if request.known is not None:
                origin += f", and taken as known from {format_duration(request.known)} after the start"
                audit_facts = {patient: list(map(_drop_made_up_time, facts)) for patient, facts in audit_facts.items()}
            variable_name = self._audit_variables[name]
            return ScoreInUse(request, origin, self.reader.layout, variable_name, audit_facts, self._model_layout)
        definitions = (
            ("the model file's", self._model_layout, model_facts),
            ("Wardcast's", self.reader.layout, audit_facts),
        )
        for author, layout, facts in definitions:
            if score_name := _find_score(name, layout.spec.scores):
                origin = f"worked out from the measurements by {author} definition"
                if absent := sorted(layout.spec.lookbacks[score_name].keys() - _list_recorded(facts)):
                    origin += f", with no record of {', '.join(absent)}"
                return ScoreInUse(request, origin, layout, score_name, facts, self._model_layout)
        scores = _load_shipped_definitions().scores | self._model_layout.spec.scores
        defined = [score_name for score_name, score in scores.items() if score.display]  # the others are parts
        raise WardcastError(
            f"No patient has a number for \"{name}\". Give a column's heading, an Observation's code or whole name as "
            f"`wardcast check` lists it, or a score that is defined. {suggest_choice(name, sorted(defined))}"
        )


def _find_model_variable(model_reader: EventReader, name: str) -> str | None:
    """Return the model's variable that a heading or a code means, or None if it reads no such thing."""
    spec = model_reader.layout.spec
    binder = ColumnBinder(FeedMapping(model_reader.layout, model_reader.site, None))
    binding = binder.find_binding(CohortTranslator(spec).variable_for_heading(name), None, None)
    if binding is None:
        return None
    variable = spec.variables[binding.variable_name]
    if not (variable.is_measurement or variable.is_number) or variable.prevalence:
        raise WardcastError(f"{name} is the model's variable {binding.variable_name}, which is no number or grade.")
    return binding.variable_name


def _drop_made_up_time(fact: Fact) -> Fact:
    """Return a fact at `ALWAYS` if it has the time that every row of an undated table is given."""
    return Fact(fact.variable, fact.value, ALWAYS, ALWAYS) if fact.effective == _UNDATED_TIME else fact


def _find_score(name: str, scores: Mapping[str, ScoreSpec]) -> str | None:
    return next((score_name for score_name in scores if score_name.casefold() == plain_name(name)), None)


def _list_recorded(facts_by_patient: _FactsByPatient) -> set[str]:
    names = {fact.variable for facts in facts_by_patient.values() for fact in facts}
    return set(map(base_variable_name, names))


@cache
def _load_shipped_definitions() -> SharedDefinitions:
    files = [
        parse_yaml(path.read_text("utf-8"), path.name, SharedDefinitions, "file of definitions")
        for path in sorted(DEFINITIONS_FOLDER.glob("*.yaml"))
    ]
    return SharedDefinitions.model_construct(
        variables={name: variable for file in files for name, variable in file.variables.items()},
        scores={name: score for file in files for name, score in file.scores.items()},
    )


def _mean_the_same(first: VariableSpec, second: VariableSpec) -> bool:
    """Return whether a score would read two variables alike, whatever their codes."""
    return (
        first.unit == second.unit
        and first.reads == second.reads
        and first.per_kg == second.per_kg
        and first.categories.keys() == second.categories.keys()
    )
