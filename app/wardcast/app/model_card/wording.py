"""The sentences that a card's HTML and XML share."""

from wardcast.app.model_card.card import ModelCard
from wardcast.evaluation.gate import MIN_OUTCOMES
from wardcast.evaluation.performance import MetricEstimate
from wardcast.monitoring.card.alert_burden import SimulatedAlerts
from wardcast.monitoring.card.history import RevisionRun
from wardcast.monitoring.card.performance import HorizonPerformance
from wardcast.monitoring.card.small_cells import MIN_SHOWN_COUNT, format_count

NOT_STATED = "Not stated."
TOO_FEW_OUTCOMES = "too few outcomes"
METHOD = (
    "Each risk is judged as it was recorded, before its outcome was known or learned. Risks that could not be shown, "
    "or were recorded on a broken feed, are left out, as are all of an outcome's if too few of its onsets are dated. "
    "The 95% intervals come from a jackknife over groups of patients. "
    f"A figure needs {MIN_OUTCOMES} patients with the outcome, and as many without. Counts below {MIN_SHOWN_COUNT} are "
    "withheld, and those of periods and subgroups are rounded to tens."
)
READING_GUIDE = (
    "AUROC is the chance that a risk which an onset followed was higher than one which none did: 0.5 is chance. "
    "Observed / expected is 1 if the risks are right on average, and above 1 if they are too low. "
    "The calibration slope is 1 if they are spread rightly, and below 1 if they are too extreme. "
    "The Brier score is their mean squared error."
)
FAIRNESS_SCOPE = (
    "The subgroups are those that the model file names. For race, ethnicity and other groups that are not inputs, "
    "see the fairness table of wardcast validate."
)


def name_risk(card: ModelCard, result: HorizonPerformance | SimulatedAlerts) -> str:
    """Return such words as "sepsis within 6 h", for a result of the model in service."""
    return card.lineage[-1].risk_names[f"{result.outcome}:{result.horizon}"]


def summarise_performance(card: ModelCard) -> list[str]:
    """Return a sentence on each risk that the model in service gives."""
    sentences = []
    for result in card.lineage[-1].performance:
        everyone = result.overall[0]
        opening = f"For {name_risk(card, result)}"
        figures = everyone.served
        if not (figures and figures.auroc and figures.observed_expected):
            sentences.append(f"{opening}, there are {TOO_FEW_OUTCOMES} here to judge the model yet.")
            continue
        sentences.append(
            f"{opening}, over {format_count(everyone.patients)} patients of whom "
            f"{format_count(everyone.patients_with_outcome)} had the outcome, AUROC is {figures.auroc.describe()} and "
            f"observed / expected is {figures.observed_expected.describe()}: {_judge_level(figures.observed_expected)}."
        )
    return sentences


def summarise_alerts(card: ModelCard) -> str:
    """Return whether alerts are on, and how many there have been."""
    alerts = card.alerts
    state = f"Bedside alerts are {'on' if alerts.on else 'off'}."
    if alerts.on and (alerts.units or not alerts.on_elsewhere):
        exceptions = ", ".join(f'"{unit}"' for unit, is_on in alerts.units.items() if is_on != alerts.on_elsewhere)
        state = f"Bedside alerts are {'on' if alerts.on_elsewhere else 'off'} in every unit"
        state += f" but {exceptions}." if exceptions else "."
    if alerts.counts.raised == 0:
        return f"{state} The store holds none that was raised."
    raised = format_count(alerts.counts.raised)
    return (
        f"{state} The store holds {raised} that were raised, and staff answered {format_count(alerts.counts.answered)}."
    )


def describe_revision_run(run: RevisionRun) -> str:
    """Return a sentence on a run of routine revisions."""
    opening = f"Model {run.model_number}, revisions {phrase_range(run.revisions)}"
    if not (run.versions and run.clocks):
        return f"{opening}: retention has deleted their record."
    return (
        f"{opening}, {run.clocks[0]} to {run.clocks[1]}: versions {phrase_range(run.versions)}, from "
        f"{format_count(run.lessons)} training examples{', later excluded' if run.status == 'excluded' else ''}."
    )


def phrase_range(bounds: tuple[object, object]) -> str:
    """Return "1 to 3", or "1" if the two ends are the same."""
    first, last = bounds
    return str(first) if first == last else f"{first} to {last}"


def _judge_level(observed_expected: MetricEstimate) -> str:
    if observed_expected.low > 1:
        return "on average the risks have been too low"
    if observed_expected.high < 1:
        return "on average the risks have been too high"
    return "the data does not show the risks to be too high or too low"
