"""Words all that bears on trust in a model as sentences, the gravest first. The first is the page's answer.

The answer is yes only if every outcome has recent evidence of good risks, and nothing else is wrong.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from statistics import median
from typing import Any

from msgspec import Struct

from wardcast.evaluation.performance import MetricEstimate
from wardcast.monitoring.drift import DriftReport
from wardcast.monitoring.drift_monitor import can_alerts_hide_cases
from wardcast.monitoring.trust.alarms import GroupAlarm, name_group
from wardcast.monitoring.trust.evidence import CalibrationStanding, OutcomeEvidence, PeriodEvidence
from wardcast.phrases import join_phrases, phrase_count
from wardcast.records.times import DAY, parse_instant
from wardcast.spec.display import name_outcome, name_variable, uncapitalise
from wardcast.store.learning.holds import HoldKind
from wardcast.versions.model import Model

_LEAST_USEFUL_AUROC = 0.6
_NOTABLE_AUROC_FALL = 0.05
_EARLY_PERIODS = 3
_LONGEST_WAIT_FOR_EVIDENCE = 14 * DAY
"""Beyond the wait for labels and one slice. After that, good figures say nothing of today's risks."""


class TrustAnswer(StrEnum):
    """The short answer to "can we still trust it?", from the gravest."""

    NOT_NOW = "Not now"
    WITH_CARE = "With care"
    UNKNOWN = "Not known yet"
    YES = "Yes"


class TrustStatement(Struct):
    """One sentence that bears on the answer. Any time in it is in ISO 8601."""

    kind: str
    answer: TrustAnswer
    text: str


def list_statements(
    model: Model,
    drift: DriftReport,
    evidence: Sequence[OutcomeEvidence],
    alarms: Sequence[GroupAlarm],
    clock: int,
    *,
    is_behind: bool,
    is_alerting: bool,
) -> list[TrustStatement]:
    """Return at least one statement, the gravest first. None reassures while another warns."""
    statements = []
    if is_behind:
        text = "The pipeline is behind or out of step with the clock, so no risk is being shown."
        statements.append(TrustStatement("behind", TrustAnswer.NOT_NOW, text))
    if broken_feeds := [outage for outage in drift.outages if not outage["until"]]:
        statements.append(_describe_broken_feeds(model, broken_feeds))
    for outcome in evidence:
        outcome_alarms = [alarm for alarm in alarms if alarm.outcome == outcome.outcome]
        warnings = [_describe_alarm(outcome, alarm, drift.frozen_version) for alarm in outcome_alarms]
        alarmed_groups = {alarm.subgroup for alarm in outcome_alarms if alarm.copy == "served"}
        may_be_prevented = is_alerting and can_alerts_hide_cases(model.spec.outcomes[outcome.outcome])
        warnings += _list_miscalibrations(outcome, alarmed_groups, may_be_prevented=may_be_prevented)
        warnings += _list_ranking_faults(outcome)
        statements += warnings or [_describe_good_or_unknown(model, outcome, clock)]
    statements += [_describe_hold(model, hold) for hold in drift.holds]
    if drift.paused:
        text = "Learning is paused, so the model will not follow any change in the patients."
        statements.append(TrustStatement("paused", TrustAnswer.WITH_CARE, text))

    statements.sort(key=lambda statement: list(TrustAnswer).index(statement.answer))
    if statements[0].answer in (TrustAnswer.NOT_NOW, TrustAnswer.WITH_CARE):
        return [statement for statement in statements if statement.answer != TrustAnswer.YES]
    return statements


def _describe_broken_feeds(model: Model, outages: Sequence[Mapping[str, Any]]) -> TrustStatement:
    clauses = []
    for kind, symptom in (("silent", "stopped arriving"), ("shifted", "shifted across the ward")):
        variables = [outage["variable"] for outage in outages if outage["kind"] == kind]
        if names := [uncapitalise(name_variable(model.spec, variable)) for variable in variables]:
            clauses.append(f"{join_phrases(names)} {'has' if len(names) == 1 else 'have'} {symptom}")
    since = min((outage["since"] for outage in outages), key=parse_instant)
    text = f"A feed has been broken since {since}: {'; '.join(clauses)}, so risks are missing inputs or are withheld."
    return TrustStatement("broken feed", TrustAnswer.WITH_CARE, text)


def _describe_hold(model: Model, hold: Mapping[str, str]) -> TrustStatement:
    outcome = name_outcome(model.spec, hold["outcome"])
    if hold["kind"] == HoldKind.REVISION:
        text = f"An update that made the risks of {outcome} worse was stopped on {hold['since']}, and learning waits."
        return TrustStatement("revision stopped", TrustAnswer.WITH_CARE, text)
    text = f"Learning has been held since {hold['since']}, because the records of {outcome} look wrong."
    return TrustStatement("held", TrustAnswer.WITH_CARE, text)


def _describe_alarm(outcome: OutcomeEvidence, alarm: GroupAlarm, frozen_version: int) -> TrustStatement:
    group = name_group(alarm.subgroup)
    when = "" if alarm.latest == alarm.since else f"on {alarm.latest} "
    if alarm.copy == "served":
        text = f"The risks of {outcome.label} have drifted {group} since {alarm.since}: {when}they were {alarm.text}."
        return TrustStatement("drift", TrustAnswer.NOT_NOW, text)
    text = (
        f"Patients or their care have changed {group} since {alarm.since}: {when}the risks of {outcome.label} from "
        f"version {frozen_version}, which is kept unchanged to compare, were {alarm.text}."
    )
    return TrustStatement("changed", TrustAnswer.WITH_CARE, text)


def _list_miscalibrations(
    outcome: OutcomeEvidence, alarmed_groups: set[str], *, may_be_prevented: bool
) -> Iterator[TrustStatement]:
    """Yield a statement for each group that is off with no alarm, and for the latest period if only that is off.

    If the outcome `may_be_prevented` by alerts, too few cases do not show that the risks are wrong.
    """

    def describe(
        claim: str, standing: CalibrationStanding, ratio: MetricEstimate, answer: TrustAnswer
    ) -> TrustStatement:
        text = f"{claim}: {_describe_ratio(ratio)}"
        if may_be_prevented and standing == CalibrationStanding.TOO_HIGH:
            return TrustStatement(
                standing.value, TrustAnswer.WITH_CARE, f"{text}, though alerts may have prevented some."
            )
        return TrustStatement(standing.value, answer, f"{text}.")

    everyone = outcome.groups[0]
    for group in outcome.groups:
        is_reported = group.subgroup in alarmed_groups or (
            group is not everyone and group.standing == everyone.standing
        )
        if group.ratio and group.standing.is_off and not is_reported:
            claim = f"Recent risks of {outcome.label} are {group.standing} {name_group(group.subgroup)}"
            answer = TrustAnswer.NOT_NOW if group is everyone else TrustAnswer.WITH_CARE
            yield describe(claim, group.standing, group.ratio, answer)
    for latest in _list_judged_periods(outcome)[-1:]:
        if latest.ratio and latest.standing.is_off and latest.standing != everyone.standing and not alarmed_groups:
            claim = f"From {latest.since} the risks of {outcome.label} were {latest.standing}"
            yield describe(claim, latest.standing, latest.ratio, TrustAnswer.WITH_CARE)


def _list_ranking_faults(outcome: OutcomeEvidence) -> Iterator[TrustStatement]:
    """Yield a statement if the risks hardly tell cases from others, or do so clearly less well than at first."""
    auroc = outcome.groups[0].auroc
    over_time = [period.auroc for period in _list_judged_periods(outcome) if period.auroc]
    early_aurocs = [estimate.value for estimate in over_time[:-1][:_EARLY_PERIODS]]
    if auroc is not None and auroc < _LEAST_USEFUL_AUROC:
        text = f"The risks of {outcome.label} hardly tell cases from other patients: AUROC is {auroc:.2f}."
        yield TrustStatement("ranks poorly", TrustAnswer.WITH_CARE, text)
    elif early_aurocs and over_time[-1].high < median(early_aurocs) - _NOTABLE_AUROC_FALL:
        text = (
            f"The risks of {outcome.label} tell cases from other patients less well than they did: AUROC has fallen "
            f"from {median(early_aurocs):.2f} to {over_time[-1].value:.2f} in the latest period."
        )
        yield TrustStatement("ranks worse", TrustAnswer.WITH_CARE, text)


def _list_judged_periods(outcome: OutcomeEvidence) -> list[PeriodEvidence]:
    """Return the periods with figures, of the line of versions that the recent risks came from."""
    if not outcome.groups[0].risks:
        return []
    return [period for period in outcome.periods if period.ratio and period.line == outcome.periods[-1].line]


def _describe_good_or_unknown(model: Model, outcome: OutcomeEvidence, clock: int) -> TrustStatement:
    everyone = outcome.groups[0]
    if not everyone.risks:
        since = " since the model last changed" if outcome.periods else " yet"
        text = f"The risks of {outcome.label} have not been checked against what happened{since}."
        return TrustStatement("too few", TrustAnswer.UNKNOWN, text)
    if everyone.ratio is None or everyone.standing != CalibrationStanding.CALIBRATED:
        cases = phrase_count(everyone.cases, "case is", "cases are")
        text = f"{cases} too few to say whether the risks of {outcome.label} are right here."
        return TrustStatement("too few", TrustAnswer.UNKNOWN, text)

    if not outcome.periods:  # the figures were stored by a release that did not date them
        text = f"The risks of {outcome.label} were well calibrated, but none has been checked since the upgrade."
        return TrustStatement("unchecked", TrustAnswer.UNKNOWN, text)
    checked_until = outcome.periods[-1].until
    label_wait = min(interval.release_delay for interval in model.intervals if interval.outcome_name == outcome.outcome)
    if clock - parse_instant(checked_until) > label_wait + model.layout.step + _LONGEST_WAIT_FOR_EVIDENCE:
        text = f"The risks of {outcome.label} after {checked_until} have not been checked against what happened."
        return TrustStatement("unchecked", TrustAnswer.UNKNOWN, text)
    standing = "well calibrated"
    if not everyone.ratio.low <= 1 <= everyone.ratio.high:
        standing = f"a little {'low' if everyone.ratio.value > 1 else 'high'}, but within tolerance"
    text = f"Recent risks of {outcome.label} are {standing}: {_describe_ratio(everyone.ratio)}."
    return TrustStatement("calibrated", TrustAnswer.YES, text)


def _describe_ratio(ratio: MetricEstimate) -> str:
    """Return a ratio of observed to expected cases in words.

    >>> _describe_ratio(MetricEstimate(1.42, 1.2, 1.68))
    '142 cases came for every 100 expected (95% interval 120 to 168)'
    """
    value, low, high = (f"{100 * bound:,.0f}" for bound in ratio)
    return f"{value} cases came for every 100 expected (95% interval {low} to {high})"
