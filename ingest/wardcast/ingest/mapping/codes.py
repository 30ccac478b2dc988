"""Finds which of the model's variables a clinical code or a location's name refers to.

A *binding* ties a code to a variable, as LOINC 8867-4 is tied to `heart_rate`. The model file gives the standard ones,
and the site file adds the hospital's own, which are preferred. Each binding applies to one *kind* of data: a FHIR
resource type such as "Observation", or an element of a Patient or an Encounter such as "class". HL7 v2 messages and
tables look their codes up under the same kinds. A variable's *value sets* give it more codes, and the words by which
`names.py` recognises a record or rules one out.

A *stay* is a variable for a period in some unit, such as `icu_stay`. It is recognised by a code or by a location. A
*trip* is a visit to a place, such as a scanner, that does not end the stay. A variable's *categories* are its possible
values, such as male and female. They are unrelated to `CodeBinding.category`, which is FHIR's `category` element.
"""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from wardcast.ingest.mapping.names import NameMatcher
from wardcast.ingest.mapping.site_file import Site
from wardcast.records.facts import recovery_fact_name, trip_fact_name
from wardcast.shipped.value_sets import collect_value_sets
from wardcast.spec.schema import ModelSpec
from wardcast.spec.variable_schema import CodeSpec, ValueSetSpec, VariableSpec

VARIABLE_NAME_SYSTEM = "(variable)"
"""A made-up code system in which each variable's code, and each category's, is its own name. Tables use it."""
ANY_SYSTEM = "(any)"
"""A made-up code system for a table's code that comes with none. It matches that code in most systems."""
DISPLAY_SYSTEM = "(display)"
"""A made-up code system in which a record's code is the whole of its name. An audit finds a score in use by it."""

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
"""For each standard code system, the ways in which senders name it: HL7 v2 abbreviations, URLs and OIDs."""

MEDICATION_RESOURCE_TYPES = (
    "MedicationAdministration",
    "MedicationStatement",
    "MedicationRequest",
    "MedicationDispense",
)

_SYSTEMS_THAT_MUST_BE_NAMED = ("omop", "mdc", DISPLAY_SYSTEM)
"""Their codes are plain numbers or words, like a site's own, so a code in `ANY_SYSTEM` never matches them."""
_SHORT_NUMBER = re.compile(r"\d{1,7}")
"""Nor does it match a value set's code of this shape. A set has too many: RxNorm's 723 is also MIMIC's verbal score."""
_HIERARCHICAL_SYSTEMS = ("icd9", "icd10")
"""A category's code in one of these may end with a star, as a variable's may."""
_DRUG_SYSTEMS = ("rxnorm", "atc")
_ENCOUNTER_ELEMENTS = ("class", "type", "serviceType")
_LOINC_CODE = re.compile(r"\d{3,6}-\d")
_MAX_CODE_LENGTH = 300

SystemAndCode = tuple[str | None, str | None]
"""A code system and a code, as they were sent."""
_CodeKey = tuple[str | None, str]
"""A code system and a code, normalised for look-up. A code that is bound with no system matches in any."""


class TranslatedCode(CodeSpec):
    """A local code that a concept map ties to a standard one. Like that code, it may stand for eye drops too."""


class _ValueSetCode(CodeSpec):
    """A code that comes from a value set."""


class CodeBinding(NamedTuple):
    """Ties a code to a variable. When several bindings match, the first three fields rank them, lowest first."""

    from_model: bool  # False for the site file's bindings, which so come first
    unconditional: bool  # False if it requires a category, so that the more specific binding comes first
    position: int  # the variable's index in the model file
    variable_name: str
    category: str  # the category, such as "laboratory", that the resource must also have. Empty if any will do
    unit: str | None  # the unit of a value that is sent under this code without one
    overrules_names: bool = False  # True if the site gave the variable this code, so no word in a name rules it out


_BY_PREFERENCE = attrgetter("from_model", "unconditional", "position")


class _PrefixBinding(NamedTuple):
    """A binding for every code that starts with `prefix`. The files write it with a star, as in `icd10|A41*`."""

    system: str | None
    prefix: str
    binding: CodeBinding


class _LocationRule(NamedTuple):
    """Says that a location whose name fits `pattern` gives this fact this value."""

    fact_name: str  # a variable's name or, for a trip, one such as "icu_stay.trip"
    value: float  # 1.0 for a stay or a trip, or a category's index
    pattern: re.Pattern[str]


@lru_cache(maxsize=1024)
def normalise_system(system: str | None) -> str | None:
    """Return a standard code system's short name, such as "loinc". Any other is put in lower case, and none is None."""
    text = (system or "")[:_MAX_CODE_LENGTH].strip().casefold()
    for short_name, pattern in CODE_SYSTEM_PATTERNS.items():
        if re.fullmatch(pattern, text):
            return short_name
    return text or None


def is_standard_code(system: str | None, code: str) -> bool:
    """Return whether a code is from a standard system, such as LOINC, and so is not one of the site's own."""
    normalised_system, _ = _normalise_code(system, code.rpartition("|")[2])
    return normalised_system in CODE_SYSTEM_PATTERNS


class CodeMapper:
    """Looks up codes, categories and locations for one model at one site.

    The `map_` methods return a dict from each variable that applies to its value: 1.0, or a category's index.
    """

    def __init__(self, spec: ModelSpec, site: Site) -> None:
        self._spec = spec
        self._bindings_by_kind: dict[str, dict[_CodeKey, list[CodeBinding]]] = {}
        self._prefixes_by_kind: dict[str, list[_PrefixBinding]] = {}
        self._category_indexes_by_variable: dict[str, dict[_CodeKey, int]] = {}
        self._no_value_codes_by_variable = {
            name: set(map(_parse_bound_code, variable.no_value)) for name, variable in spec.variables.items()
        }
        self._location_rules: list[_LocationRule] = []
        sets_by_variable: dict[str, list[ValueSetSpec]] = {}
        for position, (name, variable) in enumerate(spec.variables.items()):
            site_sets = collect_value_sets(site.value_sets.get(name, ()), site.imports.value_sets).values()
            model_sets = collect_value_sets(variable.value_sets, spec.value_set_copies).values()
            sets_by_variable[name] = [*site_sets, *model_sets]
            site_codes = [*site.codes.get(name, ()), *_list_set_codes(site_sets)]
            model_codes = [*variable.codes, *_list_set_codes(model_sets)]
            if variable.is_stay:
                self._bind_in_other_encounter_elements(position, name, variable, site_codes)
            for kind in _kinds_read_for(variable, model_codes):
                self._bind_codes(kind, position, name, site_codes, model_codes)
            self._category_indexes_by_variable[name] = _index_categories(name, variable, site)
            self._location_rules += _build_location_rules(name, variable, site)
        self._names = NameMatcher(sets_by_variable)
        self._find_bindings_cached = lru_cache(maxsize=16_384)(self._find_bindings)
        self._map_encounter_cached = lru_cache(maxsize=1024)(self._map_encounter)

    def _bind_in_other_encounter_elements(
        self, position: int, name: str, stay: VariableSpec, site_codes: Sequence[CodeSpec]
    ) -> None:
        """Bind a site's codes for a stay in the elements that the model file does not name. A site may use any."""
        binding = CodeBinding(
            from_model=False, unconditional=True, position=position, variable_name=name, category="", unit=None
        )
        for element in _ENCOUNTER_ELEMENTS:
            if element == stay.element:
                continue
            for code_spec in site_codes:
                bindings = self._bindings_by_kind.setdefault(element, {})
                bindings.setdefault(_parse_bound_code(code_spec.code), []).append(binding)

    def _bind_codes(
        self, kind: str, position: int, name: str, site_codes: Sequence[CodeSpec], model_codes: Sequence[CodeSpec]
    ) -> None:
        """Bind a variable's name, the site's codes for it and the model's codes for it, under one kind."""
        bindings = self._bindings_by_kind.setdefault(kind, {})
        prefixes = self._prefixes_by_kind.setdefault(kind, [])
        by_name = CodeBinding(
            from_model=True, unconditional=True, position=position, variable_name=name, category="", unit=None
        )
        bindings[VARIABLE_NAME_SYSTEM, name.casefold()] = [by_name]
        for from_model, code_specs in ((False, site_codes), (True, model_codes)):
            for code_spec in code_specs:
                binding = CodeBinding(
                    from_model=from_model,
                    unconditional=not code_spec.category,
                    position=position,
                    variable_name=name,
                    category=code_spec.category or "",
                    unit=code_spec.unit,
                    overrules_names=not (from_model or isinstance(code_spec, TranslatedCode | _ValueSetCode)),
                )
                system, code = _parse_bound_code(code_spec.code)
                if code.endswith("*"):
                    prefixes.append(_PrefixBinding(system, code.removesuffix("*"), binding))
                bindings.setdefault((system, code), []).append(binding)
                if isinstance(code_spec, _ValueSetCode) and _SHORT_NUMBER.fullmatch(code):
                    code = code_spec.code.rpartition("|")[2]
                    if "." not in code:  # with its dot, ICD-9's 585.6 is unlike a table's own numbers
                        continue
                if system and system not in _SYSTEMS_THAT_MUST_BE_NAMED:
                    bindings.setdefault((ANY_SYSTEM, code), []).append(binding)

    def has_bindings_for(self, kind: str) -> bool:
        """Return whether the model reads anything of this kind. "Medication" covers all four records of a drug."""
        if kind == "Medication":
            return any(resource_type in self._bindings_by_kind for resource_type in MEDICATION_RESOURCE_TYPES)
        return kind in self._bindings_by_kind

    def is_bound_with_its_system(self, sent_system: str | None, sent_code: str | None) -> bool:
        """Return whether a binding names both this code and its system, and so cannot match it by chance."""
        system, code = _normalise_code(sent_system, sent_code)
        is_named = system not in (None, ANY_SYSTEM)
        return is_named and any((system, code) in bindings for bindings in self._bindings_by_kind.values())

    def variables_for(self, kind: str) -> list[str]:
        """Return the names of the variables that are read from this kind, in the model file's order."""
        return [
            bindings[0].variable_name
            for (system, _), bindings in self._bindings_by_kind.get(kind, {}).items()
            if system == VARIABLE_NAME_SYSTEM
        ]

    def find_bindings(
        self,
        kind: str,
        codes: Iterable[SystemAndCode],
        categories: Iterable[str | None] = (),
        *,
        names: Sequence[str | None] = (),
        routes: Sequence[str | None] = (),
    ) -> list[CodeBinding]:
        """Return the bindings of this kind that any of a record's codes or names match, best first.

        A binding that requires a category is returned only if that is among the resource's `categories`. `names` are
        the record's texts and displays, and `routes` are the codes and texts of its route and its dose form. Either
        can rule a variable out, as "eye drops" does an antibiotic, but only a route overrules the site's own code.
        """
        return list(self._find_bindings_cached(kind, tuple(codes), tuple(categories), tuple(names), tuple(routes)))

    def _find_bindings(
        self,
        kind: str,
        codes: Sequence[SystemAndCode],
        categories: Sequence[str | None],
        names: Sequence[str | None],
        routes: Sequence[str | None],
    ) -> list[CodeBinding]:
        bindings = self._bindings_by_kind.get(kind, {})
        prefixes = self._prefixes_by_kind.get(kind, ())
        matches: list[CodeBinding] = []
        for sent_system, sent_code in codes:
            system, code = _normalise_code(sent_system, sent_code)
            matches += bindings.get((system, code), ())
            matches += bindings.get((None, code), ())
            undotted = code.replace(".", "")  # ICD codes are bound without their dots
            if system == ANY_SYSTEM and undotted != code:
                matches += bindings.get((ANY_SYSTEM, undotted), ())
            for bound_system, prefix, binding in prefixes:
                system_fits = bound_system is None or system in (bound_system, ANY_SYSTEM)
                if system_fits and (code.startswith(prefix) or undotted.startswith(prefix)):
                    matches.append(binding)
        if names:
            for display in names:
                matches += bindings.get(_normalise_code(DISPLAY_SYSTEM, display), ())
            named, excluded = self._names.match_names(names)
            if not matches or kind != "Observation":  # a drug may be several variables, but a coded result is one
                for name in named:
                    matches += bindings.get((VARIABLE_NAME_SYSTEM, name.casefold()), ())
            matches = [match for match in matches if match.overrules_names or match.variable_name not in excluded]
        if routes:
            excluded = self._names.find_excluded_by_routes(routes)
            matches = [match for match in matches if match.variable_name not in excluded]
        allowed_categories = {"", *categories}
        return sorted((binding for binding in matches if binding.category in allowed_categories), key=_BY_PREFERENCE)

    def find_excluded_variables(
        self, *, names: Sequence[str | None] = (), routes: Sequence[str | None] = ()
    ) -> frozenset[str]:
        """Return the variables that a record with these names, route and form cannot be, whatever its drug is."""
        return self._names.match_names(names).excluded | self._names.find_excluded_by_routes(routes)

    def find_bindings_of_any_kind(
        self, codes: Sequence[SystemAndCode], *, names: Sequence[str | None] = (), routes: Sequence[str | None] = ()
    ) -> list[CodeBinding]:
        """Return the bindings that a record matches, best first, when it is not known what sort of thing it is."""
        matches = (
            binding
            for kind in self._bindings_by_kind
            for binding in self.find_bindings(kind, codes, names=names, routes=routes)
        )
        return sorted(matches, key=_BY_PREFERENCE)

    def find_category_index(self, variable_name: str, codes: Iterable[SystemAndCode]) -> int | None:
        """Return the index of the variable's category that the first matching code names, or None if none does."""
        index_by_code = self._category_indexes_by_variable[variable_name]
        normalised = [_normalise_code(system, code) for system, code in codes]
        for system, code in normalised:
            for key in ((system, code), (None, code)):
                if key in index_by_code:
                    return index_by_code[key]
        codes_without_system = {code for system, code in normalised if system == ANY_SYSTEM}
        for (bound_system, bound_code), index in index_by_code.items():
            if bound_code in codes_without_system:
                return index
            if bound_system in _HIERARCHICAL_SYSTEMS:
                sent = (code.replace(".", "") for system, code in normalised if system in (bound_system, ANY_SYSTEM))
                if any(fnmatchcase(code, bound_code) for code in sent):
                    return index
        return None

    def means_no_value(self, variable_name: str, codes: Iterable[SystemAndCode]) -> bool:
        """Return whether any code says that the variable's value is not known, as the grade GX does."""
        listed = self._no_value_codes_by_variable[variable_name]
        normalised = (_normalise_code(system, code) for system, code in codes)
        return any((system, code) in listed or (None, code) in listed for system, code in normalised)

    def map_categories(self, element: str, codes: Sequence[SystemAndCode]) -> dict[str, float]:
        """Return the category that the codes give to each variable that is read from an element, such as "gender"."""
        values = {}
        for name in self.variables_for(element):
            index = self.find_category_index(name, codes)
            if index is not None:
                values[name] = float(index)
        return values

    def map_encounter(self, elements: dict[str, list[SystemAndCode]], *, nested: bool = False) -> dict[str, float]:
        """Return the best-matching stay, and any categories, that an Encounter's codes give.

        `elements` holds the codes of its "class", "type" and "serviceType". `nested` says that it is part of another
        Encounter, which the model file can rule out for a stay.
        """
        hashable_elements = tuple((element, tuple(codes)) for element, codes in elements.items())
        return dict(self._map_encounter_cached(hashable_elements, nested))  # a copy, which the caller may change

    def _map_encounter(self, elements: Sequence[tuple[str, Sequence[SystemAndCode]]], nested: bool) -> dict[str, float]:
        values: dict[str, float] = {}
        matches: list[CodeBinding] = []
        for element, codes in elements:
            values |= self.map_categories(element, codes)
            matches += self.find_bindings(element, codes)
        for binding in sorted(matches, key=_BY_PREFERENCE):
            variable = self._spec.variables[binding.variable_name]
            if variable.is_stay and (variable.nested or not nested):
                values[binding.variable_name] = 1.0
                break
        return values

    def map_location(self, names: Iterable[str | None]) -> dict[str, float]:
        """Return the stays, trips and categories that a location gives, by any of its names.

        A name also matches by its parts, so "Main, 4 East (ICU)" is "Main", "4 East" and "ICU" too.
        """
        whole_names = [name[:200].casefold() for name in names if name]
        candidates = {part.strip() for name in whole_names for part in (name, *re.split("[,()]", name))}
        return {
            rule.fact_name: rule.value
            for rule in reversed(self._location_rules)  # so that, of a variable's categories, the first to match wins
            if any(map(rule.pattern.fullmatch, candidates))
        }

    @property
    def location_values(self) -> list[tuple[str, float]]:
        """Every pair of a fact's name and a value that some location could give."""
        return [(rule.fact_name, rule.value) for rule in self._location_rules]


def _normalise_code(system: str | None, code: str | None) -> _CodeKey:
    """Return a code as it is looked up. With no system, one that is shaped like a LOINC code is taken as LOINC."""
    system = normalise_system(system)
    code = (code or "")[:_MAX_CODE_LENGTH].strip().casefold()
    if system is None and _LOINC_CODE.fullmatch(code):
        return "loinc", code
    if system in ("icd9", "icd10"):
        return system, code.replace(".", "")
    return system, code


def _parse_bound_code(text: str) -> _CodeKey:
    """Parse a code as the model file and the site file write it: `system|code`, or `code` alone."""
    system, _, code = text.rpartition("|")
    return _normalise_code(system, code) if system else (None, code.strip().casefold())


def _list_set_codes(value_sets: Iterable[ValueSetSpec]) -> list[CodeSpec]:
    return [_ValueSetCode(code=code) for value_set in value_sets for code in value_set.list_codes()]


def _kinds_read_for(variable: VariableSpec, codes: Sequence[CodeSpec]) -> tuple[str, ...]:
    """Return the resource types, or the element, in which a variable's codes are looked for.

    A procedure that lists drugs is also read from their records, since feeds record such a therapy in either way.
    """
    if variable.resource == "Medication":
        return MEDICATION_RESOURCE_TYPES
    if variable.resource == "Procedure":
        bound_codes = (_parse_bound_code(code_spec.code) for code_spec in codes)
        if any(system in _DRUG_SYSTEMS for system, _ in bound_codes):
            return ("Procedure", *MEDICATION_RESOURCE_TYPES)
    return (variable.element or variable.resource,)


def _index_categories(name: str, variable: VariableSpec, site: Site) -> dict[_CodeKey, int]:
    """Return the index of the category that each code names. The site's codes overrule the model's."""
    index_by_code: dict[_CodeKey, int] = {}
    for index, (category, model_codes) in enumerate(variable.categories.items()):
        index_by_code[VARIABLE_NAME_SYSTEM, category.casefold()] = index
        for code in model_codes:
            index_by_code[_parse_bound_code(code)] = index
    site_categories = site.categories.get(name, {})
    for index, category in enumerate(variable.categories):
        for code in site_categories.get(category, ()):
            index_by_code[_parse_bound_code(code)] = index
    return index_by_code


def _build_location_rules(name: str, variable: VariableSpec, site: Site) -> list[_LocationRule]:
    """Return the rules by which locations give a variable. A site's list of locations or trips replaces the model's."""
    rules = []
    if variable.element == "serviceType":  # the codes of a service, such as "MICU", often name its unit too
        site_categories = site.categories.get(name, {})
        for index, (category, model_codes) in enumerate(variable.categories.items()):
            pattern = _compile_wildcards([*model_codes, *site_categories.get(category, ())])
            rules.append(_LocationRule(name, float(index), pattern))
    if locations := site.locations.get(name, variable.locations):
        rules.append(_LocationRule(name, 1.0, _compile_wildcards(locations)))
    if trips := site.trips.get(name, variable.trips):
        rules.append(_LocationRule(trip_fact_name(name), 1.0, _compile_wildcards(trips)))
        if variable.recovery:
            rules.append(_LocationRule(recovery_fact_name(name), 1.0, _compile_wildcards(variable.recovery)))
    return rules


def _compile_wildcards(names: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for any of the names in lower case, where `*` matches anything. With no names, nothing fits."""
    alternatives = (".*".join(map(re.escape, name.strip().casefold().split("*"))) for name in names)
    return re.compile("|".join(alternatives) or "(?!)")
