"""Finds which variable a code or a location names, by the site file and the model file."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from wardcast.ingest.mapping.site_file import Site
from wardcast.records.facts import recovery_fact_name, trip_fact_name
from wardcast.spec.schema import ModelSpec, VariableSpec

VARIABLE_NAME_SYSTEM = "(variable)"
"""The system of a table's cell that may be a variable's own name."""
ANY_SYSTEM = "(any)"
"""The system of a table's code that comes with none."""

CODE_SYSTEM_PATTERNS = {
    "loinc": r"ln|loinc|https?://loinc\.org/?|(urn:oid:)?2\.16\.840\.1\.113883\.6\.1",
    "snomed": r"sct|snomed[- ]?(ct)?|https?://snomed\.info/sct.*|(urn:oid:)?2\.16\.840\.1\.113883\.6\.96",
    "icd10": r"i10c?|(.*\W)?icd[- ]?10([- ]?[cga]m)?|(urn:oid:)?2\.16\.840\.1\.113883\.6\.(3|90)",
    "icd9": r"i9c?|i9cdx|(.*\W)?icd[- ]?9([- ]?cm)?|(urn:oid:)?2\.16\.840\.1\.113883\.6\.103",
    "rxnorm": r"rxnorm|rxn|https?://www\.nlm\.nih\.gov/research/umls/rxnorm",
    "cpt": r"cpt4?|c4|https?://www\.ama-assn\.org/go/cpt",
    "atc": r"wc|atc|https?://(www\.whocc\.no|fhir\.de/codesystem/\w+)/atc|(urn:oid:)?2\.16\.840\.1\.113883\.6\.73",
    "mdc": r"mdc|urn:iso:std:iso:11073:10101|https?://rtmms\.nist\.gov|(urn:oid:)?2\.16\.840\.1\.113883\.6\.24",
}
_NEEDS_ITS_SYSTEM = ("omop", "mdc")
"""These codes are plain numbers, like a site's own, so a table's code that names no system never matches them."""
_LOINC = re.compile(r"\d{3,6}-\d")
MEDICATION_RESOURCE_TYPES = (
    "MedicationAdministration",
    "MedicationStatement",
    "MedicationRequest",
    "MedicationDispense",
)
_DRUG_SYSTEMS = ("rxnorm", "atc")
_OF_A_VISIT = ("class", "type", "serviceType")

SystemAndCode = tuple[str | None, str | None]
"""A system and a code. A bound code with no system matches in any."""


class CodeBinding(NamedTuple):
    """They sort by preference: the site's first, then one that asks for a category, then the first in the file."""

    from_model: bool
    unconditional: bool
    position: int
    variable_name: str
    category: str
    unit: str | None


@lru_cache(maxsize=1024)
def normalise_system(system: str | None) -> str | None:
    text = (system or "")[:300].strip().casefold()
    return next((name for name, forms in CODE_SYSTEM_PATTERNS.items() if re.fullmatch(forms, text)), text or None)


def is_standard_code(system: str | None, code: str) -> bool:
    return _plain(system, code.rpartition("|")[2])[0] in CODE_SYSTEM_PATTERNS


def _plain(system: str | None, code: str | None) -> tuple[str | None, str]:
    system, code = normalise_system(system), (code or "")[:300].strip().casefold()
    if system is None and _LOINC.fullmatch(code):
        return "loinc", code
    return system, code.replace(".", "") if system in ("icd9", "icd10") else code


def _split(text: str) -> tuple[str | None, str]:
    system, _, code = text.rpartition("|")
    return _plain(system, code) if system else (None, code.strip().casefold())


def _kinds_read(variable: VariableSpec) -> tuple[str, ...]:
    """Return the resource types, or the element, in which a variable's codes are looked for.

    A procedure that lists drugs is also read from their records, since feeds record such a therapy in either way.
    """
    if variable.resource == "Medication":
        return MEDICATION_RESOURCE_TYPES
    if variable.resource == "Procedure" and any(_split(code.code)[0] in _DRUG_SYSTEMS for code in variable.codes):
        return ("Procedure", *MEDICATION_RESOURCE_TYPES)
    return (variable.element or variable.resource,)


def _pattern(names: Iterable[str]) -> re.Pattern[str]:
    return re.compile(
        "|".join(".*".join(map(re.escape, name.strip().casefold().split("*"))) for name in names) or "(?!)"
    )


class CodeMapper:
    def __init__(self, spec: ModelSpec, site: Site) -> None:
        self._spec, self._visit = spec, lru_cache(maxsize=1024)(self._find_visit)
        self._bound: dict[str, dict[tuple[str | None, str], list[CodeBinding]]] = {}
        self._stems: dict[str, list[tuple[str | None, str, CodeBinding]]] = {}
        self._categories: dict[str, dict[tuple[str | None, str], int]] = {}
        self._places: list[tuple[str, float, re.Pattern[str]]] = []
        for position, (name, variable) in enumerate(spec.variables.items()):
            for kind in _OF_A_VISIT if variable.is_stay else ():  # a site knows its ICU by whichever it has
                for one in site.codes.get(name, []) if kind != variable.element else ():
                    match = CodeBinding(False, True, position, name, "", None)
                    self._bound.setdefault(kind, {}).setdefault(_split(one.code), []).append(match)
            for kind in _kinds_read(variable):
                bound, stems = self._bound.setdefault(kind, {}), self._stems.setdefault(kind, [])
                bound[VARIABLE_NAME_SYSTEM, name.casefold()] = [CodeBinding(True, True, position, name, "", None)]
                for from_model, codes in ((False, site.codes.get(name, [])), (True, variable.codes)):
                    for one in codes:
                        match = CodeBinding(from_model, not one.category, position, name, one.category or "", one.unit)
                        system, code = _split(one.code)
                        if code.endswith("*"):
                            stems.append((system, code[:-1], match))
                        for own in (system, ANY_SYSTEM) if system and system not in _NEEDS_ITS_SYSTEM else (system,):
                            bound.setdefault((own, code), []).append(match)
            local, self._categories[name] = site.categories.get(name, {}), {}
            for number, (category, known) in enumerate(variable.categories.items()):
                self._categories[name] |= {(VARIABLE_NAME_SYSTEM, category.casefold()): number} | dict.fromkeys(
                    map(_split, known), number
                )
                if variable.element == "serviceType":
                    self._places.append((name, float(number), _pattern([*known, *local.get(category, ())])))
            for number, category in enumerate(variable.categories):
                self._categories[name] |= dict.fromkeys(map(_split, local.get(category, ())), number)
            if places := site.locations.get(name, variable.locations):
                self._places.append((name, 1.0, _pattern(places)))
            if trips := site.trips.get(name, variable.trips):
                self._places.append((trip_fact_name(name), 1.0, _pattern(trips)))
                if variable.recovery:
                    self._places.append((recovery_fact_name(name), 1.0, _pattern(variable.recovery)))

    def has_bindings_for(self, kind: str) -> bool:
        if kind == "Medication":
            return any(own in self._bound for own in MEDICATION_RESOURCE_TYPES)
        return kind in self._bound

    def variables_for(self, kind: str) -> list[str]:
        return [
            matches[0].variable_name
            for (system, _), matches in self._bound.get(kind, {}).items()
            if system == VARIABLE_NAME_SYSTEM
        ]

    def find_bindings(
        self, kind: str, codes: Iterable[SystemAndCode], categories: Iterable[str | None] = ()
    ) -> list[CodeBinding]:
        """Return the bindings of a resource type, or an Encounter's element, that the codes meet. Best first."""
        bound, stems, found = self._bound.get(kind, {}), self._stems.get(kind, ()), list[CodeBinding]()
        for system, code in (_plain(*one) for one in codes):
            found += [*bound.get((system, code), ()), *bound.get((None, code), ())]
            undotted = code.replace(".", "")
            if system == ANY_SYSTEM and undotted != code:
                found += bound.get((ANY_SYSTEM, undotted), ())
            found += [
                match
                for own, stem, match in stems
                if (own is None or system in (own, ANY_SYSTEM)) and (code.startswith(stem) or undotted.startswith(stem))
            ]
        present = {"", *categories}
        return sorted((match for match in found if match.category in present), key=lambda match: match[:3])

    def find_bindings_of_any_kind(self, codes: Sequence[SystemAndCode]) -> list[CodeBinding]:
        return sorted((match for kind in self._bound for match in self.find_bindings(kind, codes)), key=lambda m: m[:3])

    def map_medications(self, codes: Sequence[SystemAndCode]) -> dict[str, float]:
        return {
            match.variable_name: 1.0 for kind in MEDICATION_RESOURCE_TYPES for match in self.find_bindings(kind, codes)
        }

    def find_category_index(self, name: str, codes: Iterable[SystemAndCode]) -> int | None:
        known, plain = self._categories[name], [_plain(*one) for one in codes]
        keys = ((within, code) for system, code in plain for within in (system, None))
        if (number := next((known[key] for key in keys if key in known), None)) is not None:
            return number
        anywhere = {code for system, code in plain if system == ANY_SYSTEM}
        return next((number for (_, code), number in known.items() if code in anywhere), None)

    def map_categories(self, element: str, codes: Sequence[SystemAndCode]) -> dict[str, float]:
        found = ((name, self.find_category_index(name, codes)) for name in self.variables_for(element))
        return {name: float(number) for name, number in found if number is not None}

    def map_encounter(self, elements: dict[str, list[SystemAndCode]], *, nested: bool = False) -> dict[str, float]:
        """Return what an Encounter's class, type and serviceType give: the first stay that matches, and categories."""
        return dict(self._visit(tuple((element, tuple(codes)) for element, codes in elements.items()), nested))

    def _find_visit(self, elements: Sequence[tuple[str, Sequence[SystemAndCode]]], nested: bool) -> dict[str, float]:
        variables = self._spec.variables
        found = sorted(
            (m for element, codes in elements for m in self.find_bindings(element, codes)), key=lambda m: m[:3]
        )
        stays = [
            m.variable_name
            for m in found
            if variables[m.variable_name].is_stay and (variables[m.variable_name].nested or not nested)
        ]
        values = {
            name: value for element, codes in elements for name, value in self.map_categories(element, codes).items()
        }
        return values | dict.fromkeys(stays[:1], 1.0)

    def map_location(self, names: Iterable[str | None]) -> dict[str, float]:
        """Return what a location gives by any of its names. "Main, 4 East (ICU)" is also each of its three parts."""
        whole = [name[:200].casefold() for name in names if name]
        own = {part.strip() for name in whole for part in (name, *re.split("[,()]", name))}
        return {name: value for name, value, pattern in reversed(self._places) if any(map(pattern.fullmatch, own))}

    @property
    def location_values(self) -> list[tuple[str, float]]:
        return [(name, value) for name, value, _ in self._places]
