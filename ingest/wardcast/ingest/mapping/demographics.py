"""Puts a patient's race, ethnicity and sex, however they are coded or spelled, into common groups.

The groups of race and ethnicity are those of the US Office of Management and Budget, which US Core, HL7 v2 and OMOP
all build on. A value that fits none of them is a group of its own, and is never guessed.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from unicodedata import normalize

from wardcast.ingest.fhir.elements import Coding
from wardcast.ingest.mapping.codes import ANY_SYSTEM, VARIABLE_NAME_SYSTEM
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.records.deferred_references import StatedGroup
from wardcast.records.facts import Fact
from wardcast.records.times import ALWAYS
from wardcast.scoring.patient_banner import join_display_text

RACE_ELEMENTS = ("race", "ethnicity")
"""The elements of Patient that are read only for an audit, or if the model file has a variable for them."""
GROUP_NAMES = {
    "female": "Female",
    "male": "Male",
    "american_indian": "American Indian or Alaska Native",
    "asian": "Asian",
    "black": "Black or African American",
    "middle_eastern": "Middle Eastern or North African",
    "pacific_islander": "Native Hawaiian or Pacific Islander",
    "white": "White",
    "several": "More than one race",
    "hispanic": "Hispanic or Latino",
    "not_hispanic": "Not Hispanic or Latino",
    "other": "Other",
    "unknown": "Unknown",
}
"""Each common group, as model files and site files write it, and as a report shows it."""

_MAX_TEXT_LENGTH = 60
_CDC_CODE = re.compile(r"([12]\d{3})-\d")
_CDC_RANGES = (
    (1002, 2026, "american_indian"), (2028, 2052, "asian"), (2054, 2075, "black"), (2076, 2104, "pacific_islander"),
    (2500, 2500, "pacific_islander"), (2106, 2116, "white"), (2118, 2129, "middle_eastern"), (2131, 2131, "other"),
    (2135, 2184, "hispanic"), (2186, 2186, "not_hispanic"),
)  # fmt: skip
"""The CDC's Race and Ethnicity codes number each group's detailed codes straight after it."""
_OMOP_RANGES = (
    (8657, 8657, "american_indian"), (8515, 8515, "asian"), (8516, 8516, "black"), (8557, 8557, "pacific_islander"),
    (8527, 8527, "white"), (8522, 8522, "other"), (38003563, 38003563, "hispanic"),
    (38003564, 38003564, "not_hispanic"), (38003572, 38003573, "american_indian"), (38003574, 38003597, "asian"),
    (38003598, 38003609, "black"), (38003610, 38003613, "pacific_islander"), (38003614, 38003614, "white"),
    (38003615, 38003616, "middle_eastern"),
)  # fmt: skip
_GROUP_BY_LETTER = {
    "gender": {"f": "female", "w": "female", "m": "male", "o": "other", "u": "unknown"},
    "race": {"u": "unknown"},  # HL7 leaves these letters to each site: C is Caucasian at one, and Chinese at another
    "ethnicity": {"h": "hispanic", "n": "not_hispanic", "u": "unknown"},  # HL7's table 0189
}
_RACE_WORDS = {
    "american_indian": r"american indian|alaskan? native|native american|^native$",
    "asian": r"\basian\b",
    "black": r"\bblack\b|african american",
    "middle_eastern": r"middle east|north african",
    "pacific_islander": r"hawaiian|pacific islander",
    "white": r"\bwhite\b|caucasian",
    "several": r"\bmulti|\bmixed\b|bi ?racial|two or more|more than one",
}
_SEX_WORDS = {"female": r"^(female|woman)$", "male": r"^(male|man)$"}
_RACE_HEADING = re.compile(
    r"\b((pt|pat|patient)?(race(s|n|cd|code|(cat|gr|eth)\w*)?|ethnic\w*)|racial|ridreth|hisp(an\w*)?|latin[oax])\b"
)
_NOT_HISPANIC = re.compile(r"\b(not?|non) ?(of )?(hispanic|latin|spanish)")
_HISPANIC = re.compile(r"hispanic|latin[oax]")
_NO_SINGLE_GROUP = re.compile(r"\b(non|not) ?(white|black|asian|caucasian)|^asian (or )?pacific islander$")
_UNKNOWN = re.compile(
    r"^(unk|asku|nask|ni|nav|na|n a|null|none|missing|phc1175)$|unknown|declin|refus|unable|unavailable|unspecified|"
    r"prefer not|cho+se not|no matching|"
    r"\bnot (known|stated|given|asked|available|evaluated|reported|recorded|specified)"
)


def read_group(
    mapping: FeedMapping, element: str, values: Sequence[Coding]
) -> tuple[list[Fact], tuple[StatedGroup, ...]]:
    """Return what to keep of the values that one record gives for "race", "ethnicity" or "gender".

    For an audit that is the patient's group. For a model it is a fact of each variable that reads the element and has
    a category for that group or value, so it is usually nothing.
    """
    if not mapping.codes.has_bindings_for(element):
        return [], ()
    group = combine_groups(element, (_find_group(mapping, element, value) for value in values))
    if mapping.is_audit:
        return [], (StatedGroup(element, group),)
    sent = [(value.system or ANY_SYSTEM, value.code) for value in values] if len(values) == 1 else []
    categories = mapping.codes.map_categories(element, [*sent, (None, group), (VARIABLE_NAME_SYSTEM, group)])
    return [Fact(name, category, ALWAYS, ALWAYS) for name, category in categories.items()], ()


def combine_groups(element: str, groups: Iterable[str]) -> str:
    """Return the one group of a patient who is recorded in any number.

    >>> combine_groups("race", ["white", "unknown"]), combine_groups("race", ["white", "asian"])
    ('white', 'several')
    >>> combine_groups("ethnicity", ["hispanic", "not_hispanic"])
    'unknown'
    """
    known = set(groups) - {"unknown"}
    if element == "race" and len(known) > 1:
        known.discard("hispanic")  # which is no race, and is reported as one only where there is no other
    if len(known) > 1:
        return "several" if element == "race" else "unknown"
    return known.pop() if known else "unknown"


def _find_group(mapping: FeedMapping, element: str, value: Coding) -> str:
    """Return a value's group: by the site file if that lists it, and otherwise by its code or its words."""
    texts = (f"{value.system}|{value.code}", value.code, value.display)
    spellings = {text.strip().casefold() for text in texts if text}
    for group, listed in mapping.site.categories.get("sex" if element == "gender" else element, {}).items():
        if not spellings.isdisjoint(map(str.casefold, listed)):
            return group
    return recognise_group(element, value)


@lru_cache(maxsize=1024)
def recognise_group(element: str, value: Coding) -> str:
    """Return the common group of a code or a text, or else the text itself.

    >>> values = (Coding(code="2034-7"), Coding(code="BLACK/CAPE VERDEAN"), Coding(code="C", display="Maori"))
    >>> [recognise_group("race", value) for value in values]
    ['asian', 'black', 'Maori']
    """
    code = (value.code or "").strip()[:_MAX_TEXT_LENGTH]
    if value.system == "omop":
        group = _find_in_ranges(_OMOP_RANGES, int(code)) if code.isdecimal() else None
        code = ""  # with no concept that is known, only the source's value says anything
    else:
        match = _CDC_CODE.fullmatch(code)
        group = _find_in_ranges(_CDC_RANGES, int(match[1])) if match else None
    text = normalize("NFKC", join_display_text(value.display) or join_display_text(code) or "")[:_MAX_TEXT_LENGTH]
    if not text:
        return group or "unknown"
    # A letter counts only if it comes alone, since in Britain an ethnic group of H is Indian.
    by_letter = _GROUP_BY_LETTER[element].get(text.casefold())
    return group or _match_words(element, text) or _match_words(element, code) or by_letter or text


def _find_in_ranges(ranges: Iterable[tuple[int, int, str]], number: int) -> str | None:
    return next((group for first, last, group in ranges if first <= number <= last), None)


def _match_words(element: str, text: str) -> str | None:
    """Return the group that a text names. One column often mixes race and ethnicity, so the other is a fallback."""
    words = " ".join(re.findall(r"[a-z0-9]+", text.casefold()))
    patterns = _SEX_WORDS if element == "gender" else _RACE_WORDS
    if _NO_SINGLE_GROUP.search(words):
        return None
    named = [group for group, pattern in patterns.items() if re.search(pattern, words)]
    race = combine_groups("race", named) if named else None
    ethnicity = None
    if _NOT_HISPANIC.search(words):
        ethnicity = "not_hispanic"
    elif _HISPANIC.search(words):
        ethnicity = "hispanic"
    group = (ethnicity or race) if element == "ethnicity" else (race or ethnicity)
    if group:
        return group
    if _UNKNOWN.search(words):
        return "unknown"
    return "other" if re.match(r"(some )?other\b|oth$", words) else None


def is_about_race(name: str) -> bool:
    """Return whether a column's heading or a code's name says that it holds race or ethnicity.

    >>> [is_about_race(name) for name in ("Race/Ethnicity", "race_white", "Black", "white_cells", "trace")]
    [True, True, True, False, False]
    >>> [is_about_race(name) for name in ("RACEGRP", "racecat", "hisp", "RIDRETH1", "racemic_epinephrine")]
    [True, True, True, True, False]
    """
    words = " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))
    names_the_topic = _RACE_HEADING.search(words)
    return bool(names_the_topic or re.fullmatch(r"(is )?(non ?)?(white|black|asian|caucasian|african american)", words))
