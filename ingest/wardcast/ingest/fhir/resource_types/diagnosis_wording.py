"""What the English words of a diagnosis say: whose it is, how sure it is, and how long ago it was."""

import re
from datetime import UTC, datetime

from wardcast.ingest.fhir.elements import CodeableConcept
from wardcast.records.resources import ResourceStage
from wardcast.records.times import DAY, HOUR, MINUTE, YEAR, to_instant

_LONGEST_TEXT = 300
_BREAK = r"(?:[,;:(\[\u2013\u2014]|\s-)"
"""What sets a qualifier apart from the name of a disease."""


def _qualifier(before: str, after: str) -> re.Pattern[str]:
    """Return a pattern for words that open a text, or that are the whole of its last clause.

    Words anywhere else are about something else, as in "Pneumonia, history of asthma".
    """
    return re.compile(rf"^\W*(?:{before})\b|{_BREAK}\s*(?:{after})[\W\d]*$", re.IGNORECASE)


_HISTORY = r"(?:personal |past |medical )*(?:history|hx)"
_FAMILY_HISTORY = r"family (?:history|hx)|fhx?"
PAST_HISTORY_PATTERN = _qualifier(
    rf"{_HISTORY}|h/o|pmh|s/p|past|previous|prior", rf"(?:{_HISTORY}|h/o|pmh)(?: of)?(?: in)?"
)
FAMILY_HISTORY_PATTERN = _qualifier(_FAMILY_HISTORY, rf"(?:{_FAMILY_HISTORY})(?: of)?")
RESOLVED_PATTERN = re.compile(rf"(?:^|{_BREAK})\s*(?:now )?resolved\b", re.IGNORECASE)

_DOUBT = r"rule[ -]out|r/o|suspected|possible|probable|query|unconfirmed"
_DOUBT_AFTER = rf"{_DOUBT}|(?:not|not yet|cannot be|to be) (?:ruled[ -]out|excluded)|\?"
_DENIAL_AFTER = r"(?:was )?(?:ruled[ -]out|excluded)"
_SUSPECTED_FIRST = re.compile(
    rf"\s*\?|\W*(?:{_DOUBT}|suspicion of|concern for|(?:at )?risk (?:of|for))\b", re.IGNORECASE
)
_SUSPECTED_LAST = _qualifier(_DOUBT, _DOUBT_AFTER)
_RULED_OUT = _qualifier(r"ruled[ -]out|no (?:evidence|signs?) of|negative for|no \w+$", _DENIAL_AFTER)
_LAST_WORDS = re.compile(rf"(?:\b|(?=\?))(?:(?P<doubt>{_DOUBT_AFTER})|{_DENIAL_AFTER})\W*$", re.IGNORECASE)
_SECOND_SUBJECT = re.compile(r"\b(?:with|and|due to|from|secondary to|after|source)\b", re.IGNORECASE)

_JUST_NOW = re.compile(
    r"^\W*now\W*$|\b(?:just now|today|tonight|overnight|yesterday|last night"
    r"|this (?:morning|afternoon|evening|admission)|(?:on|since) admission)\b",
    re.IGNORECASE,
)
_UNITS = {"minute": MINUTE, "hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 31 * DAY, "year": YEAR}
_NUMBER_WORDS = "one two three four five six seven eight nine ten"
_COUNTS = {word: count for count, word in enumerate(_NUMBER_WORDS.split(), start=1)}
_COUNTS |= {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "ninety": 90}
_AGO = re.compile(rf"(?:\b(\d{{1,5}}|[a-z]+) ?)??({'|'.join(_UNITS)})s? ago\b|\blast (week|month|year)\b")
_YEAR = re.compile(r"(?<!\bat )(?<!disease )\b(?:19|20)\d\d\b(?! ?(?:h|hrs?|hours)\b|[- ]n(?:cov|ovel))")
"""Not a time of day, and not part of a disease's name."""


def concept_texts(code: CodeableConcept | None) -> list[str]:
    """Return a concept's text and its codes' displays."""
    texts = (code.text, *(coding.display for coding in code.coding)) if code else ()
    return [text[:_LONGEST_TEXT] for text in texts if text]


def infer_stage_from_wording(code: CodeableConcept | None, variable: str) -> ResourceStage:
    """Return WITHDRAWN for a diagnosis that is worded as ruled out, PLANNED for one that is suspected, or else FINAL.

    A `variable` that is itself named as a suspicion, such as `suspected_infection`, asks for just those.
    """
    stages = set(map(_stage_in, concept_texts(code)))
    if ResourceStage.WITHDRAWN in stages:
        return ResourceStage.WITHDRAWN
    is_doubted = ResourceStage.PLANNED in stages and _stage_in(variable.replace("_", " ")) != ResourceStage.PLANNED
    return ResourceStage.PLANNED if is_doubted else ResourceStage.FINAL


def _stage_in(text: str) -> ResourceStage:
    if _RULED_OUT.search(text):
        return ResourceStage.WITHDRAWN
    # In "Pneumonia, embolism ruled out" and "Pneumonia due to aspiration, suspected", the pneumonia is sure.
    has_one_subject = not _SECOND_SUBJECT.search(text)
    if has_one_subject and not re.search(_BREAK, text) and (last_words := _LAST_WORDS.search(text)):
        return ResourceStage.PLANNED if last_words["doubt"] else ResourceStage.WITHDRAWN
    is_suspected = _SUSPECTED_FIRST.match(text) or (has_one_subject and _SUSPECTED_LAST.search(text))
    return ResourceStage.PLANNED if is_suspected else ResourceStage.FINAL


def parse_times_ago(text: str | None, written: int | None) -> list[int]:
    """Return, for each time that some words mention, the least that it lies before they were `written`.

    >>> [length // DAY for length in parse_times_ago("90 days ago, and again today", None)]
    [90, 0]
    """
    text = (text or "")[:_LONGEST_TEXT].casefold()
    lengths = []
    for count, unit, last_unit in _AGO.findall(text):
        lengths.append((int(count) if count.isdecimal() else _COUNTS.get(count, 1)) * _UNITS[unit or last_unit])
    if written is not None:
        year_ends = (to_instant(datetime(int(year) + 1, 1, 1, tzinfo=UTC)) for year in _YEAR.findall(text))
        lengths += [written - year_end for year_end in year_ends if year_end < written]
    if _JUST_NOW.search(text):
        lengths.append(0)
    return lengths
