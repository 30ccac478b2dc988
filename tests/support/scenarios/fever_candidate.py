"""The `triage` model gains a temperature, so the new model runs beside the old one as a candidate until promoted."""

from tests.support.feeds import fhir
from tests.support.pipeline import MODELS

TRIAGE_FILE = MODELS / "triage.yaml"
ADD_FEVER = (
    ("episode:", "  temperature: {codes: loinc|8310-5, unit: Cel, range: [25, 45]}\nepisode:"),
    ("outcomes:", "  fever: {last: temperature, cuts: [38], missing: unknown}\noutcomes:"),
    ("[pulse, lactate]", "[pulse, lactate, fever]"),
    ("learning:", "  fever: {strength: 10, rows: {no: [80, 20], yes: [20, 80]}}\nlearning:"),
)
"""Replacements for `pipeline.edited`. They add a node by which a fever makes the odds four times as high."""


def admitted_with_fever(who, start):
    """Return the events of a patient who is admitted at hour `start`, an hour after a fast pulse and a fever."""
    return [
        fhir.patient(who),
        fhir.stay(who, start),
        fhir.measured("heart_rate", 120, start - 1, who),
        fhir.measured("temperature", 39, start - 1, who),
    ]


def odds(answer):
    """Return the odds of the first risk in an answer of the risk route."""
    risk = answer["risks"][0]["probability"]
    return risk / (1 - risk)
