"""Works out which of one model's variables a site's concept maps lead to.

A *concept map* is a FHIR ConceptMap or a table of local codes. It names standard codes or variables, so one map serves
every model. The result is the site as it would be if its file had listed those codes under `codes` and `categories`.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.mapping.codes import (
    ANY_SYSTEM,
    CODE_SYSTEM_PATTERNS,
    CodeMapper,
    TranslatedCode,
    normalise_system,
)
from wardcast.ingest.mapping.site_file import Site
from wardcast.phrases import phrase_count
from wardcast.shipped.value_sets import collect_value_sets, list_shipped_sets
from wardcast.spec.schema import ModelSpec
from wardcast.spec.variable_schema import CodeSpec
from wardcast.terminology.concept_maps import CodeMapping, MappedCode, MappingFile


class ImportedCodes(NamedTuple):
    """A site with its concept maps applied for one model."""

    site: Site
    notices: list[str]  # for each file with mappings that are not used, a sentence that counts them by reason


def import_codes(spec: ModelSpec, site: Site) -> ImportedCodes:
    """Return the site with the codes that its concept maps give to this model. Its own `codes` overrule theirs."""
    importer = _CodeImporter(spec, site)
    notices = [notice for file in site.imports.mapping_files if (notice := importer.import_file(file))]
    return ImportedCodes(site.model_copy(update={"codes": importer.codes, "categories": importer.categories}), notices)


class _CodeImporter:
    """Gathers a site's `codes` and `categories`."""

    def __init__(self, spec: ModelSpec, site: Site) -> None:
        self._spec = spec
        self._names = {name.casefold(): name for name in spec.variables}
        # A code for one drug, such as norepinephrine, is also one for the variables whose sets include that drug's.
        self._variables_by_shipped_set: dict[str, list[str]] = {name: [] for name in list_shipped_sets()}
        for name, variable in spec.variables.items():
            for set_name in collect_value_sets(variable.value_sets, spec.value_set_copies):
                self._variables_by_shipped_set.get(set_name, []).append(name)
        self.codes: dict[str, list[CodeSpec]] = {}
        for name, code_specs in site.codes.items():
            for variable_name in {name, *self._variables_by_shipped_set.get(name, ())}:
                self.codes.setdefault(variable_name, []).extend(code_specs)
        self.categories = {
            name: {category: list(codes) for category, codes in codes_by_category.items()}
            for name, codes_by_category in site.categories.items()
        }
        self._stated_codes = {code_spec.code.casefold() for codes in site.codes.values() for code_spec in codes}
        self._measurement_by_code: dict[tuple[str, str | None], str] = {}  # by code and category
        self._required_categories = {code.category for variable in spec.variables.values() for code in variable.codes}
        if site.imports.mapping_files:
            self._mapper = CodeMapper(spec, site.model_copy(update={"codes": {}}))

    def import_file(self, file: MappingFile) -> str | None:
        """Add a file's mappings. If any is not used, return a sentence that says how many and why."""
        used_count = 0
        unused = Counter(file.skipped)
        for stated in file.mappings:
            mappings = list(_orient(stated))
            if not mappings:
                unused[f"marked {stated.relationship}"] += 1
            elif _format_code(mappings[0].source).casefold() in self._stated_codes:
                unused["listed under codes"] += 1
            elif any(self._add_mapping(mapping, file.name) for mapping in mappings):
                used_count += 1
            else:
                unused["not read by this model"] += 1
        if not unused:
            return None
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in unused.most_common())
        total = used_count + unused.total()
        return (
            f"{self._spec.name} uses {used_count:,} of the {phrase_count(total, 'mapping')} in {file.name} ({reasons})."
        )

    def _add_mapping(self, mapping: CodeMapping, file_name: str) -> bool:
        """Give the source code to each variable and category that the target is. Return whether there was any."""
        code = _format_code(mapping.source)
        categories = list(self._find_categories(mapping))
        for name, category in categories:
            self.categories.setdefault(name, {}).setdefault(category, []).append(code)
        code_specs = {} if categories else self._build_code_specs(mapping)
        for name, code_spec in code_specs.items():
            if self._spec.variables[name].is_measurement:
                first_name = self._measurement_by_code.setdefault((code.casefold(), code_spec.category), name)
                if first_name != name:
                    raise WardcastError(
                        f"{file_name} maps {code} to {name}, but it is also mapped to {first_name}. Remove one "
                        "mapping, or list the code under codes in the site file."
                    )
            self.codes.setdefault(name, []).append(code_spec)
        return bool(categories or code_specs)

    def _find_categories(self, mapping: CodeMapping) -> Iterator[tuple[str, str]]:
        """Yield each variable, and its category, that a mapping's target is a value of."""
        target = mapping.target
        for name, variable in self._spec.variables.items():
            categories = list(variable.categories)
            if not categories:
                continue
            if target.system:
                index = self._mapper.find_category_index(name, [(target.system, target.code)])
                if index is not None:
                    yield name, categories[index]
            elif target.code.casefold() == name.casefold():
                yield from ((name, category) for category in categories if category.casefold() == mapping.category)

    def _build_code_specs(self, mapping: CodeMapping) -> dict[str, CodeSpec]:
        """Return the source code as an entry for each variable that the target names or is bound to."""
        code = _format_code(mapping.source)
        target = mapping.target
        if not target.system:
            name = target.code.casefold()
            names = [self._names[name]] if name in self._names else []
            if names := names + self._variables_by_shipped_set.get(name, []):
                return dict.fromkeys(names, CodeSpec(code=code, category=mapping.category, unit=mapping.unit))
        codes = [(target.system or ANY_SYSTEM, target.code)]
        if normalise_system(target.system) == "loinc":  # a test that is named after a drug is no dose of it
            bindings = self._mapper.find_bindings_of_any_kind(codes)
            bindings = bindings or self._mapper.find_bindings("Observation", codes, names=[target.display])
        else:
            bindings = self._mapper.find_bindings_of_any_kind(codes, names=[target.display])
        # A target can itself need a category, as 2708-6 is the oximeter's reading only among the vital signs.
        bindings += self._mapper.find_bindings("Observation", codes, self._required_categories)
        code_specs: dict[str, CodeSpec] = {}
        for binding in sorted(bindings, key=lambda binding: binding.unconditional):
            if not (mapping.category and binding.category and mapping.category != binding.category):
                category = mapping.category or binding.category or None
                code_specs[binding.variable_name] = TranslatedCode(code=code, category=category, unit=mapping.unit)
                if self._spec.variables[binding.variable_name].is_measurement and category == mapping.category:
                    break  # a result is one measurement, the best match
        return code_specs


def _orient(mapping: CodeMapping) -> Iterator[CodeMapping]:
    """Yield a mapping if it holds, and its reverse if that holds and the map runs from standard codes to local ones."""
    if mapping.holds_forwards:
        yield mapping
    is_to_local_code = (
        bool(mapping.target.system) and normalise_system(mapping.target.system) not in CODE_SYSTEM_PATTERNS
    )
    if mapping.holds_backwards and is_to_local_code and normalise_system(mapping.source.system) in CODE_SYSTEM_PATTERNS:
        yield mapping._replace(source=mapping.target, target=mapping.source)


def _format_code(code: MappedCode) -> str:
    return f"{code.system}|{code.code}" if code.system else code.code
