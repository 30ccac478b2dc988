"""Says in plain words, on one page, what a validation found. The report, the terminal and the JSON all carry it."""

from collections.abc import Iterator, Sequence

from wardcast.evaluation.performance import MetricEstimate
from wardcast.phrases import join_first_few, join_phrases, phrase_count
from wardcast.records.horizons import describe_horizon
from wardcast.spec.schema import ModelSpec
from wardcast.studies.validation.results import (
    ALL_PATIENTS,
    ATTRIBUTES,
    LEAVE_ONE_SITE_OUT,
    MIN_GROUP_CASES,
    GroupFigures,
    ScoreComparison,
    SummarySection,
    ValidationReport,
)

# What fits on a page. The rest of the report has all that is left out.
_MAX_OUTCOMES = 2
_MAX_COMPARISONS = 2
_MAX_GROUPS = 4
_MAX_WARNINGS = 3
_MAX_NAMES = 3
_MAX_NAME_LENGTH = 60
_MAX_WARNING_LENGTH = 170

_CALIBRATED_RANGE = (0.8, 1.25)
_LOW_COVERAGE = 0.9
_MAX_OVERLAP = 0.05
"""A model that was fitted on a larger share of the episodes gets no verdict on calibration, or against a score."""


def summarise_validation(report: ValidationReport, spec: ModelSpec, file_names: Sequence[str]) -> list[SummarySection]:
    """Return the summary's five sections. Its figures are those of the comparisons and the fairness table."""
    totals = [row for row in report.fairness if row.attribute == ALL_PATIENTS]
    headline_risks = {(row.outcome, row.horizon) for row in totals}
    comparisons = [entry for entry in report.comparisons if (entry.outcome, entry.horizon) in headline_risks]
    writer = _SummaryWriter(report, spec)
    performance = [writer.describe_performance(row) for row in totals]
    against = [writer.describe_comparison(entry) for entry in comparisons]
    return [
        SummarySection("What was tested", [writer.describe_study(totals, file_names)]),
        SummarySection("How well it did", _keep_first(performance, _MAX_OUTCOMES, "outcome")),
        SummarySection(
            "Against the score in use",
            _keep_first(against, _MAX_COMPARISONS, "comparison") or ["None was compared. Name one with --compare."],
        ),
        SummarySection("For whom it does worse", list(writer.describe_fairness())),
        SummarySection("What this cannot tell", list(writer.describe_limits())),
    ]


class _SummaryWriter:
    """Writes the paragraphs for one report."""

    def __init__(self, report: ValidationReport, spec: ModelSpec) -> None:
        self._report = report
        self._spec = spec
        self._has_seen_patients = (report.overlap or 0) > _MAX_OVERLAP * report.episodes

    def _name_risk(self, outcome: str, horizon: str) -> str:
        display = self._spec.outcomes[outcome].display or outcome.replace("_", " ").capitalize()
        return f"{_shorten(display)} {describe_horizon(horizon)}"

    def describe_study(self, totals: Sequence[GroupFigures], file_names: Sequence[str]) -> str:
        report = self._report
        patient_count = max((row.patients or 0 for row in totals), default=report.patients)
        period = f", whose care began from {report.period[0]} to {report.period[1]}" if report.period else ""
        if self._has_seen_patients:
            design = "It was fitted on patients among these, so this is no fair test: expect worse on new patients."
        elif report.overlap is None:
            design = "It was tested as it is, which is fair only if it was fitted on none of these patients."
        elif report.design == "external":
            design = "It was tested as it is, with no refitting."
        elif report.design == LEAVE_ONE_SITE_OUT:
            design = f"Each of {report.folds} sites was tested on a fit of the others.{_describe_sites(report)}"
        else:
            design = f"It was refitted {report.folds} times, and each fit was tested on patients it had not seen."
        if any(row.every_slice for row in totals):
            moments = "Every risk that it would have given during care is judged, so long stays count for more."
        else:
            moment = "at the start" if report.landmark == "0s" else f"{report.landmark} after the start"
            moments = f"Each patient's risk is judged once, {moment} of their care."
        return (
            f"The model {report.model}, on {phrase_count(patient_count, 'patient')} "
            f"in {_list_names(file_names)}{period}. "
            f"{design} {moments} Brackets give the range that chance leaves open (95% intervals)."
        )

    def describe_performance(self, row: GroupFigures) -> str:
        opening = f"{self._name_risk(row.outcome, row.horizon)}: {phrase_count(row.cases or 0, 'case')}."
        if not (row.auc and row.observed_expected):
            return f"{opening} Too few had the outcome, or were followed that long without it, to judge the model."
        sentences = [
            opening,
            f"A patient who went on to have it had a higher risk than one who did not {_format_share(row.auc)} of "
            "the time. A coin would manage 50%.",
        ]
        if self._has_seen_patients:
            sentences.append("Whether its risks are right cannot be told from patients that it was fitted on.")
        else:
            sentences.append(_describe_calibration(row.observed_expected))
        if row.sensitivity and row.flag_rate:
            precision = f", and {_format_share(row.precision)} of its alerts were true" if row.precision else ""
            flagged = "patients" if row.patients == row.episodes else "stays"
            sentences.append(
                f"Alerting at a risk of {100 * row.threshold:.3g}% ({row.threshold_basis}), it flagged "
                f"{row.flag_rate.value:.0%} of {flagged} and caught {_format_share(row.sensitivity)} of cases"
                f"{precision}."
            )
        if row.coverage and row.coverage.value < 0.9995:
            sentences.append(f"It gave no risk {1 - row.coverage.value:.1%} of the time, for lack of an input.")
        return " ".join(sentences)

    def describe_comparison(self, entry: ScoreComparison) -> str:
        name = _shorten(entry.score)
        opening = f"{self._name_risk(entry.outcome, entry.horizon)}. " if len(self._spec.outcomes) > 1 else ""
        if not (entry.auc_model and entry.auc_score and entry.auc_difference and entry.has_enough_cases):
            return f"{opening}Too few cases had both a risk and {name}, or were followed long enough, to compare them."
        if entry.runs_backwards:
            return f"{opening}{name} seems to run the other way, so no verdict is given. See the warning."
        if self._has_seen_patients:
            return f"{opening}No verdict is given against {name}, since the model had seen these patients' outcomes."
        verdict = _judge(
            entry.auc_difference,
            better=f"The model ranks patients better than {name}",
            worse=f"{name} ranks patients better than the model",
            unclear=f"These data do not show whether the model or {name} ranks patients better",
        )
        sentences = [
            f"{opening}{verdict}: the model {entry.auc_model.value:.0%}, the score {entry.auc_score.value:.0%}."
        ]
        gap = entry.sensitivity_difference
        if gap and entry.sensitivity_model and entry.sensitivity_score:
            level = f"{entry.threshold_score} or {'more' if entry.worse == 'high' else 'less'}"
            burden = "as many" if entry.alerts_model == entry.alerts_score else f"only {entry.alerts_model:,.0f}"
            conclusion = _judge(
                gap,
                better="The model catches more",
                worse="The score catches more",
                unclear="Neither clearly catches more",
            )
            sentences.append(
                f"At {level}, the score raises {phrase_count(round(entry.alerts_score), 'alert')} and catches "
                f"{entry.sensitivity_score.value:.0%} of {phrase_count(entry.cases, 'case')}. "
                f"With {burden} alerts, the model "
                f"catches {entry.sensitivity_model.value:.0%}. {conclusion}: the difference is "
                f"{100 * gap.value:+z.1f} in 100 cases ({100 * gap.low:+z.1f} to {100 * gap.high:+z.1f})."
            )
        if entry.coverage_both < _LOW_COVERAGE:
            sentences.append(f"This covers only the {entry.coverage_both:.0%} of the time when both had a value.")
        return " ".join(sentences)

    def describe_fairness(self) -> Iterator[str]:
        rows = [row for row in self._report.fairness if row.attribute != ALL_PATIENTS]
        # Wrong risks and poor ranking come first, since the other gaps often follow from how common the outcome is.
        concerned = sorted((row for row in rows if row.concerns), key=lambda row: _rank_concerns(list(row.concerns)))
        paragraphs = []
        for row in concerned:
            outcome = f" ({row.outcome})" if len(self._spec.outcomes) > 1 else ""
            paragraphs.append(
                f"{row.attribute.capitalize()}, {_shorten(row.group)}{outcome}: {next(iter(row.concerns.values()))}"
            )
        yield from _keep_first(paragraphs, _MAX_GROUPS, "group")

        judged = [
            attribute
            for attribute in ATTRIBUTES
            if len({row.group for row in rows if row.attribute == attribute and row.auc}) > 1
        ]
        clear = [attribute for attribute in judged if all(row.attribute != attribute for row in concerned)]
        recorded = {row.attribute for row in rows}
        sentences = []
        if clear:
            sentences.append(
                f"No clear gap was found by {join_phrases(clear, 'or')}, which is no proof that there is none."
            )
        if small := list(dict.fromkeys(f"{row.group} ({row.attribute})" for row in rows if not row.auc)):
            sentences.append(f"Too small to judge: {_list_names(small)}.")
        if unrecorded := [attribute for attribute in ATTRIBUTES if attribute not in recorded]:
            sentences.append(f"The files do not give {join_phrases(unrecorded, 'or')}.")
        if sentences:
            yield " ".join(sentences)

    def describe_limits(self) -> Iterator[str]:
        warnings = [_shorten(warning, _MAX_WARNING_LENGTH) for warning in self._report.warnings]
        yield from _keep_first(warnings, _MAX_WARNINGS, "warning")
        in_use = (
            " A score that staff acted on looks worse than it is, if they averted outcomes."
            if self._report.comparisons
            else ""
        )
        yield (
            "It looks back at records, so it cannot tell whether acting on the model helps patients, or whether these "
            f"figures hold at another place or time.{in_use}"
        )


def _rank_concerns(figures: Sequence[str]) -> int:
    return {"sensitivity": 1, "precision": 2}.get(figures[0], 0)


def _describe_calibration(ratio: MetricEstimate) -> str:
    low, high = _CALIBRATED_RANGE
    if ratio.low > 1:
        verdict = "Its risks were too low" if ratio.value > high else "Its risks were a little low"
    elif ratio.high < 1:
        verdict = "Its risks were too high" if ratio.value < low else "Its risks were a little high"
    elif low <= ratio.low and ratio.high <= high:
        verdict = "Its risks were about right on average"
    else:
        verdict = "It is unclear whether its risks were right on average"
    interval = f"({100 * ratio.low:.0f} to {100 * ratio.high:.0f})"
    return f"{verdict}: {100 * ratio.value:.0f} outcomes came {interval} for every 100 that it predicted."


def _judge(difference: MetricEstimate, *, better: str, worse: str, unclear: str) -> str:
    """Return the words for a difference in the model's favour, against it, or whose interval holds 0."""
    if difference.low > 0:
        return better
    return worse if difference.high < 0 else unclear


def _format_share(share: MetricEstimate) -> str:
    return f"{share.value:.0%} ({100 * share.low:.0f} to {100 * share.high:.0f})"


def _shorten(text: str, length: int = _MAX_NAME_LENGTH) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _list_names(names: Sequence[str]) -> str:
    return join_first_few([_shorten(name) for name in names], _MAX_NAMES)


def _keep_first(paragraphs: list[str], count: int, noun: str) -> list[str]:
    """Return the first paragraphs, and end the last by saying how many more the report has."""
    kept = paragraphs[:count]
    if len(paragraphs) > count:
        kept[-1] += f" The full report has {phrase_count(len(paragraphs) - count, f'more {noun}')}."
    return kept


def _describe_sites(report: ValidationReport) -> str:
    """Return a sentence, after a space, on how the first risk's AUC differs between the sites with enough cases."""
    sites = report.results[0].sites
    aucs = sorted(
        (figures.auc.value, site)
        for site, figures in sites.items()
        if figures.auc and figures.events >= MIN_GROUP_CASES
    )
    if len(aucs) < 2:
        return " The sites have too few cases to be compared."
    (low, worst_site), *_, (high, best_site) = aucs
    scope = "" if len(aucs) == len(sites) else f", among the {len(aucs)} sites with {MIN_GROUP_CASES} or more cases"
    return f' The AUC ran from {low:.2f} at "{worst_site}" to {high:.2f} at "{best_site}"{scope}.'
