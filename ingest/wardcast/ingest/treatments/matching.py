"""Finds which of the model's variables a drug, a procedure or a test is, from all that a message calls it.

A *binding* ties a code or a name to a variable. An Observation that is an *occurrence* says only that a test was done,
as of a culture. A feed may show that in other records than the Observation, so those are matched to it too.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wardcast.ingest.fhir.content import count_unmapped_code, unmapped_code_reason
from wardcast.ingest.fhir.elements import CodeableConcept, extract_codes
from wardcast.ingest.mapping.codes import MEDICATION_RESOURCE_TYPES, CodeBinding, SystemAndCode
from wardcast.ingest.mapping.feed_mapping import FeedMapping

EXCLUDED_REASON = "a drug whose route or form the model excludes"
_RECORDS_OF_A_TEST = ("DiagnosticReport", "ServiceRequest", "Specimen", "Procedure")


class TreatmentNames(NamedTuple):
    """All that a message calls a treatment and its ingredients."""

    codes: Sequence[SystemAndCode]
    names: Sequence[str]
    routes: Sequence[str] = ()  # the codes and the words for its route, method and dose form

    def join(self, other: "TreatmentNames") -> "TreatmentNames":
        """Return these together with another's."""
        return TreatmentNames([*self.codes, *other.codes], [*self.names, *other.names], [*self.routes, *other.routes])


def collect_names(concepts: Iterable[CodeableConcept | None], routes: Sequence[str] = ()) -> TreatmentNames:
    """Return the codes and names in some concepts. A code with no display may itself be a name."""
    present = [concept for concept in concepts if concept]
    names = [concept.text for concept in present]
    names += [coding.display or coding.code for concept in present for coding in concept.coding]
    return TreatmentNames(extract_codes(*present), [name for name in dict.fromkeys(names) if name], routes)


def collect_routes(*concepts: CodeableConcept | None) -> list[str]:
    """Return every code and text in the concepts for a route, a method or a dose form."""
    texts = []
    for concept in filter(None, concepts):
        texts.append(concept.text)
        texts += [text for coding in concept.coding for text in (coding.code, coding.display)]
    return [text for text in dict.fromkeys(texts) if text]


def is_kind_read(mapping: FeedMapping, kind: str) -> bool:
    """Return whether any of the model's variables can come from this type of resource."""
    if mapping.codes.has_bindings_for(kind):
        return True
    return kind in _RECORDS_OF_A_TEST and mapping.has_occurrences


def match_treatment(
    mapping: FeedMapping, kind: str, treatment: TreatmentNames, categories: Sequence[str | None] = ()
) -> list[CodeBinding]:
    """Return the bindings of a treatment or a test. `kind` is a resource type, or "Medication" for any drug."""

    def find_bindings(resource_type: str) -> list[CodeBinding]:
        return mapping.codes.find_bindings(
            resource_type, treatment.codes, categories, names=treatment.names, routes=treatment.routes
        )

    resource_types = MEDICATION_RESOURCE_TYPES if kind == "Medication" else (kind,)
    bindings = [binding for resource_type in resource_types for binding in find_bindings(resource_type)]
    if kind in _RECORDS_OF_A_TEST:
        variables = mapping.spec.variables
        bindings += [binding for binding in find_bindings("Observation") if variables[binding.variable_name].occurrence]
    return bindings


def report_unmatched(mapping: FeedMapping, kind: str, treatment: TreatmentNames, code: CodeableConcept | None) -> str:
    """Return why a treatment matches nothing. Unless that is by the model's choice, count its code for `check`."""
    if treatment.routes and match_treatment(mapping, kind, treatment._replace(routes=())):
        return EXCLUDED_REASON
    count_unmapped_code(mapping.survey, kind, code)
    return unmapped_code_reason(kind)
