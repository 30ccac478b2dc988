"""Reads the English text of a diagnosis, to find whose it is, how sure it is, and how long ago it was.

Senders often put the code for sepsis on "Rule out sepsis", "History of sepsis" or "Family history of sepsis". The
regular expressions here find such qualifiers for the FHIR and HL7 v2 readers, which would otherwise see a new onset.
"""

import re
from datetime import UTC, datetime

from wardcast.ingest.fhir.elements import CodeableConcept
from wardcast.records.resources import ResourceStatus
from wardcast.records.times import DAY, HOUR, MINUTE, YEAR, to_instant

_MAX_TEXT_LENGTH = 300
_CLAUSE_BREAK = r"(?:[,;:(\[\u2013\u2014]|\s-)"
"""The punctuation that sets a qualifier apart from the name of a disease."""


def _compile_qualifier(leading: str, trailing: str) -> re.Pattern[str]:
    """Return a pattern for `leading` words that open a text, or `trailing` words that are its whole last clause.

    Words anywhere else are about something else, as in "Pneumonia, history of asthma".
    """
    return re.compile(rf"^\W*(?:{leading})\b|{_CLAUSE_BREAK}\s*(?:{trailing})[\W\d]*$", re.IGNORECASE)


# Whose it is, and whether it is over: "Hx of sepsis", "Sepsis, family history of", "Sepsis (resolved)".
_HISTORY = r"(?:personal |past |medical )*(?:history|hx)"
_FAMILY_HISTORY = r"family (?:history|hx)|fhx?"
PAST_HISTORY_PATTERN = _compile_qualifier(
    leading=rf"{_HISTORY}|h/o|pmh|s/p|past|previous|prior", trailing=rf"(?:{_HISTORY}|h/o|pmh)(?: of)?(?: in)?"
)
FAMILY_HISTORY_PATTERN = _compile_qualifier(leading=_FAMILY_HISTORY, trailing=rf"(?:{_FAMILY_HISTORY})(?: of)?")
RESOLVED_PATTERN = re.compile(rf"(?:^|{_CLAUSE_BREAK})\s*(?:now )?resolved\b", re.IGNORECASE)

# How sure it is. "Rule out sepsis" means that it is suspected, and "Sepsis ruled out" that it is absent.
_DOUBT = r"rule[ -]out|r/o|suspected|possible|probable|query|unconfirmed"
_TRAILING_DOUBT = rf"{_DOUBT}|(?:not|not yet|cannot be|to be) (?:ruled[ -]out|excluded)|\?"
_TRAILING_DENIAL = r"(?:was )?(?:ruled[ -]out|excluded)"
_OPENS_WITH_DOUBT = re.compile(
    rf"\s*\?|\W*(?:{_DOUBT}|suspicion of|concern for|(?:at )?risk (?:of|for))\b", re.IGNORECASE
)
_DOUBT_QUALIFIER = _compile_qualifier(leading=_DOUBT, trailing=_TRAILING_DOUBT)
_DENIAL_QUALIFIER = _compile_qualifier(
    leading=r"ruled[ -]out|no (?:evidence|signs?) of|negative for|no \w+$", trailing=_TRAILING_DENIAL
)
_ENDS_WITH_DOUBT_OR_DENIAL = re.compile(
    rf"(?:\b|(?=\?))(?:(?P<doubt>{_TRAILING_DOUBT})|{_TRAILING_DENIAL})\W*$", re.IGNORECASE
)
_SECOND_SUBJECT = re.compile(r"\b(?:with|and|due to|from|secondary to|after|source)\b", re.IGNORECASE)

# How long ago it was: "this morning", "three days ago", "last year", "in 2019".
_JUST_NOW = re.compile(
    r"^\W*now\W*$|\b(?:just now|today|tonight|overnight|yesterday|last night"
    r"|this (?:morning|afternoon|evening|admission)|(?:on|since) admission)\b",
    re.IGNORECASE,
)
_UNIT_LENGTHS = {"minute": MINUTE, "hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 31 * DAY, "year": YEAR}
_ONE_TO_TEN = "one two three four five six seven eight nine ten"
_NUMBER_WORDS = {word: number for number, word in enumerate(_ONE_TO_TEN.split(), start=1)}
_NUMBER_WORDS |= {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "ninety": 90}
_TIME_AGO = re.compile(
    rf"(?:\b(\d{{1,5}}|[a-z]+) ?)??({'|'.join(_UNIT_LENGTHS)})s? ago\b"  # a count, if there is one, and a unit
    r"|\blast (week|month|year)\b"
)
_CALENDAR_YEAR = re.compile(r"(?<!\bat )(?<!disease )\b(?:19|20)\d\d\b(?! ?(?:h|hrs?|hours)\b|[- ]n(?:cov|ovel))")
"""A year, but not a time of day ("at 1930") or a part of a disease's name ("coronavirus disease 2019")."""


def concept_texts(concept: CodeableConcept | None) -> list[str]:
    """Return a concept's text and the display text of each of its codes."""
    if not concept:
        return []
    texts = [concept.text, *(coding.display for coding in concept.coding)]
    return [text[:_MAX_TEXT_LENGTH] for text in texts if text]


def has_wording(concept: CodeableConcept | None, pattern: re.Pattern[str]) -> bool:
    """Return whether a pattern is found in any of a concept's texts."""
    return any(pattern.search(text) for text in concept_texts(concept))


def infer_status_from_wording(concept: CodeableConcept | None, variable_name: str) -> ResourceStatus:
    """Return WITHDRAWN for a diagnosis that is worded as ruled out, PLANNED for one that is suspected, or else FINAL.

    Only FINAL lets the diagnosis count. For a variable that is itself named as a suspicion, such as
    `suspected_infection`, a suspected diagnosis is FINAL.
    """
    stages = {_infer_status(text) for text in concept_texts(concept)}
    if ResourceStatus.WITHDRAWN in stages:
        return ResourceStatus.WITHDRAWN
    if ResourceStatus.PLANNED not in stages:
        return ResourceStatus.FINAL
    variable_is_a_suspicion = _infer_status(variable_name.replace("_", " ")) == ResourceStatus.PLANNED
    return ResourceStatus.FINAL if variable_is_a_suspicion else ResourceStatus.PLANNED


def _infer_status(text: str) -> ResourceStatus:
    if _DENIAL_QUALIFIER.search(text):
        return ResourceStatus.WITHDRAWN
    # In "Pneumonia, embolism ruled out" and "Pneumonia due to aspiration, suspected", the pneumonia is sure.
    has_one_subject = not _SECOND_SUBJECT.search(text)
    has_one_clause = not re.search(_CLAUSE_BREAK, text)
    if has_one_subject and has_one_clause and (ending := _ENDS_WITH_DOUBT_OR_DENIAL.search(text)):
        return ResourceStatus.PLANNED if ending["doubt"] else ResourceStatus.WITHDRAWN
    is_suspected = _OPENS_WITH_DOUBT.match(text) or (has_one_subject and _DOUBT_QUALIFIER.search(text))
    return ResourceStatus.PLANNED if is_suspected else ResourceStatus.FINAL


def parse_times_ago(text: str | None, written_at: int | None) -> list[int]:
    """Return how long before its writing each time in a text was, in ms.

    "Last year" counts as one whole year, and a calendar year counts from its end.
    `written_at` is in ms since the epoch. Without it, calendar years are skipped. A vague count, as in "some years
    ago", is read as one.

    >>> [length // DAY for length in parse_times_ago("90 days ago, and again today", None)]
    [90, 0]
    """
    text = (text or "")[:_MAX_TEXT_LENGTH].casefold()
    times_ago = []
    for count_text, unit, unit_after_last in _TIME_AGO.findall(text):
        count = int(count_text) if count_text.isdecimal() else _NUMBER_WORDS.get(count_text, 1)
        times_ago.append(count * _UNIT_LENGTHS[unit or unit_after_last])
    if written_at is not None:
        for year in _CALENDAR_YEAR.findall(text):
            year_end = to_instant(datetime(int(year) + 1, 1, 1, tzinfo=UTC))
            if year_end < written_at:
                times_ago.append(written_at - year_end)
    if _JUST_NOW.search(text):
        times_ago.append(0)
    return times_ago
