"""What the ward list needs to know of one running model, and the turning of its stored risks into the list's.

Risks of different outcomes cannot be compared as they are: 5% is high for sepsis in six hours, and low for death in an
ICU. So each has a *high line*, and a patient's *level* is their odds over the odds at that line. A level of 1 or more
is high.
"""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.features.episodes import Episode
from wardcast.reasoning.subject import Subject
from wardcast.records.horizons import format_horizon
from wardcast.records.times import NEVER, format_instant
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.risks.risk_service import RiskService, VersionLoader
from wardcast.spec.display import name_variable, uncapitalise
from wardcast.store.alerting import budgets, rollouts
from wardcast.store.records import patients
from wardcast.store.registry import versions
from wardcast.store.registry.versions import VersionStamp
from wardcast.versions.model import Model

_HIGH_ODDS_RATIO = 4
"""An outcome with no alert threshold is high at this many times the odds of a patient of whom nothing is known."""
_LEAST_PROBABILITY = 1e-9
_MAX_REMEMBERED_STANDINGS = 50_000
_AWAITING_NEW_MODEL = "A changed model has yet to work this patient out."

Direction = Literal["rising", "steady", "falling"]
WardStatus = Literal["ok", "recorded", "stale", "insufficient", "not_at_risk"]
"""A risk's own status, or `recorded` if the outcome has happened."""
_WARD_STATUSES: dict[RiskStatusCode, WardStatus] = {code: code.value for code in RiskStatusCode}


class WardRisk(Struct, omit_defaults=True, gc=False):
    """One outcome of one patient. It has a `probability` only if its status is `ok`."""

    model: str
    outcome: str
    status: WardStatus
    reason: str | None = None  # why there is no probability
    onset: str | None = None  # when a recorded outcome began, if that is known and was within the episode
    probability: float | None = None
    interval: tuple[float, float] | None = None
    level: float | None = None  # at the horizon of the outcome's alert, whichever is shown
    caution: str | None = None
    trend: list[float | None] | None = None  # earlier risks under the present version, oldest first
    direction: Direction | None = None  # None if there is no earlier risk to compare with


class WardOutcome(Struct):
    """One of the outcomes that the list shows."""

    model: str
    outcome: str
    display: str
    horizon: str  # the one that is shown
    horizons: list[str]
    high_from: float  # the high line, at `high_horizon`
    high_horizon: str
    threshold: float | None  # the alert threshold in force
    has_alert: bool  # whether the model file gives it an alert, which may still wait for a threshold


class OutcomeColumns(NamedTuple):
    """Where an outcome's risks are among its model's horizons."""

    outcome: WardOutcome
    shown: int
    judged: int  # the one that its level is of


class RiskStanding(NamedTuple):
    """All that the ranking of a patient takes from one model's risk."""

    statuses: tuple[WardStatus, ...]  # by outcome
    highest_level: float  # 0 if no outcome has one
    fresh_until: int  # when it turns stale; NEVER unless an outcome is `ok`


_standings: dict[int, RiskStanding] = {}
"""By a hash of a stored risk and of how it was judged. So it holds nothing that tells whose a standing is."""


class ModelReading:
    """One model's settings and state at the moment of a request. It reads no patient, so it is cheap to make.

    Attributes:
        name: As `?model=` gives it, so a candidate's has its suffix.
        unit_stamps: See `patients.stamp_units`.
        columns: For each outcome, by name.
        silent_units: Those with patients that get no alerts, while the model's own switch is on.

    """

    def __init__(self, connection: Connection, name: str, service: RiskService, horizon: int | None) -> None:
        stored = service.stored_model
        self.name = name
        self.service = service
        self.model = stored.model
        moment = service.at_moment(connection)
        self._find_status = moment.current_status
        self.is_behind = moment.is_behind()
        self.outage = service.describe_outage()
        self.unit_stamps = patients.stamp_units(connection, stored.id)
        coverage = rollouts.load_coverage(connection, stored)
        now = moment.now()
        self.is_alerting = coverage.is_enabled
        self.silent_units = [unit for unit in self.unit_stamps if self.is_alerting and not coverage.is_on(unit, now)]
        self._connection = connection
        self._version_stamps: dict[int, VersionStamp | None] = {}
        thresholds = budgets.load_effective_thresholds(connection, stored)
        self.columns = {
            outcome: self._locate(outcome, thresholds.get(outcome), horizon) for outcome in self.model.spec.outcomes
        }
        self._high_lines = [(columns.judged, _to_odds(columns.outcome.high_from)) for columns in self.columns.values()]
        self._now = now
        self._settings_hash = hash((stored.cache_namespace, self.is_behind, *self._high_lines))

    def stamp(self, unit: str | None) -> object:
        """Return a value that changes with all that the model gives a unit's list, except for risks growing stale."""
        patient_stamps = self.unit_stamps if unit is None else (list(self.unit_stamps), self.unit_stamps.get(unit))
        settings = (self.service.stored_model.id, self.columns, self.is_alerting, self.silent_units)
        return settings, self.is_behind, self.outage, patient_stamps

    def find_version_stamp(self, number: int) -> VersionStamp | None:
        """Return a version's stamp, or None if it belongs to a model that this one has replaced."""
        if number not in self._version_stamps:
            self._version_stamps[number] = None
            with suppress(WardcastError):
                self._version_stamps[number] = versions.load_stamp(
                    self._connection, self.service.stored_model.id, number
                )
        return self._version_stamps[number]

    def recall_standing(self, encoded_risk: bytes) -> RiskStanding:
        """Do as `find_standing` for a stored risk. Few change between polls, so most need not be decoded."""
        key = hash((self._settings_hash, encoded_risk))
        standing = _standings.get(key)
        if standing and self._now <= standing.fresh_until:
            return standing
        risk = patients.decode_risk(encoded_risk)
        standing = self.find_standing(risk)
        if len(_standings) >= _MAX_REMEMBERED_STANDINGS:
            _standings.clear()
        if self._now <= risk.status.fresh_until:  # or it would stay stale if the clock were set back
            _standings[key] = standing
        return standing

    def find_standing(self, risk: CurrentRisk) -> RiskStanding:
        """Return what the ranking takes from a risk, as it is at this moment."""
        statuses, levels = zip(*self._judge_outcomes(risk), strict=True)
        fresh_until = risk.status.fresh_until if "ok" in statuses else NEVER
        return RiskStanding(statuses, max(level or 0 for level in levels), fresh_until)

    def _judge_outcomes(self, risk: CurrentRisk) -> list[tuple[WardStatus, float | None]]:
        """Return each outcome's status and level."""
        if not self.find_version_stamp(risk.version):
            return [("stale", None)] * len(self.columns)
        status, _ = self._find_status(risk)
        has_probabilities = status is RiskStatusCode.OK and risk.inputs is not None
        risk_ends = risk.episodes[-1].risk_ends if risk.episodes and not risk.has_data_after_silence else None
        judgements: list[tuple[WardStatus, float | None]] = []
        for number, (column, high_odds) in enumerate(self._high_lines):
            if risk_ends and risk_ends[number] != NEVER:
                judgements.append(("recorded", None))
            else:
                level = _to_odds(risk.probabilities[column] or 0) / high_odds if has_probabilities else None
                judgements.append((_WARD_STATUSES[status], level))
        return judgements

    def list_risks(self, risk: CurrentRisk) -> list[WardRisk]:
        """Return each outcome's risk as it is at this moment. None has a trend yet."""
        if not self.find_version_stamp(risk.version):
            return [WardRisk(self.name, name, "stale", _AWAITING_NEW_MODEL) for name in self.model.spec.outcomes]
        _, reason = self._find_status(risk)
        judgements = self._judge_outcomes(risk)
        risks = []
        for number, (outcome, shown, _) in enumerate(self.columns.values()):
            status, level = judgements[number]
            ward_risk = WardRisk(self.name, outcome.outcome, status, level=level)
            if status == "recorded":
                ward_risk.onset = _find_onset(risk.episodes[-1], number)
            elif level is not None and risk.inputs:
                ward_risk.probability = risk.probabilities[shown]
                ward_risk.interval = (risk.credible_bounds[2 * shown], risk.credible_bounds[2 * shown + 1])
                ward_risk.caution = risk.inputs.describe_cautions(self.model.spec)
            elif reason:
                ward_risk.reason = use_display_names(self.model, reason)
            risks.append(ward_risk)
        return risks

    def _locate(self, name: str, threshold: float | None, horizon: int | None) -> OutcomeColumns:
        """Describe an outcome. It is shown at `horizon` if it has that one, and otherwise at its alert's."""
        horizons = self.model.horizons
        spec = self.model.spec.outcomes[name]
        judged = self.model.alert_column(name)
        shown = horizons.index((name, horizon)) if horizon and horizon in spec.horizons else judged
        high_from = threshold
        if high_from is None:
            newest = versions.load_stamp(self._connection, self.service.stored_model.id)
            high_odds = _HIGH_ODDS_RATIO * _to_odds(_predict_usual_risks(self.service.load_version, newest)[judged])
            high_from = high_odds / (1 + high_odds)
        outcome = WardOutcome(
            model=self.name,
            outcome=name,
            display=spec.display or name.replace("_", " ").capitalize(),
            horizon=format_horizon(horizons[shown][1]),
            horizons=[format_horizon(length) for length in spec.horizons],
            high_from=high_from,
            high_horizon=format_horizon(horizons[judged][1]),
            threshold=threshold,
            has_alert=spec.alert is not None,
        )
        return OutcomeColumns(outcome, shown, judged)


@lru_cache(maxsize=1024)
def use_display_names(model: Model, sentence: str) -> str:
    """Return a status's or an outage's sentence with people's names for the variables, as "heart rate"."""
    spec = model.spec
    required = {name for requirement in spec.requires for name in requirement.any_of}

    def rename(word: re.Match[str]) -> str:
        is_variable = word[0] in required or word[0] in model.layout.watched_variables
        return uncapitalise(name_variable(spec, word[0])) if is_variable else word[0].replace("_", " ")

    return re.sub(r"\w+", rename, sentence)


@lru_cache(maxsize=64)
def _predict_usual_risks(load_version: VersionLoader, stamp: VersionStamp) -> list[float]:
    """Return the risk at each horizon of a patient of whom nothing is known."""
    version = load_version(stamp)
    risks: list[float] = version.predict_risks(Subject.of(version, {}).build_feature_batch())[0].tolist()
    return risks


def _find_onset(episode: Episode, outcome: int) -> str | None:
    onset = episode.onsets[outcome]
    return format_instant(onset) if episode.labelled[outcome] and episode.start < onset < NEVER else None


def _to_odds(probability: float) -> float:
    return max(probability, _LEAST_PROBABILITY) / max(1 - probability, _LEAST_PROBABILITY)
