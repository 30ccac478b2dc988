"""Checks the FHIR elements that can change what the rest of a resource means.

`docs/integrating/fhir.md` lists them all.

A modifier extension may, for example, negate a result, so a resource with an unknown one is refused. An Observation's
`focus` may say that it describes a fetus or a donor, and not the patient in whose record it is.

Error messages start with a verb ("has the ..."), because the caller puts the resource's name before them.
"""

import re
from collections.abc import Sequence

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import (
    BackboneElement,
    Condition,
    DomainResource,
    Encounter,
    Medication,
    Observation,
    Patient,
    Reference,
    TreatmentResource,
    extract_codes,
)
from wardcast.ingest.fhir.references import ReferenceResolver
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.site_file import Site

OTHER_FOCUS_REASON = "about someone or something other than the patient"

_FOCUS_TYPES_OF_THE_PATIENT = frozenset(
    {
        "Condition",
        "Device",
        "DeviceMetric",
        "DiagnosticReport",
        "Encounter",
        "ImagingSelection",
        "ImagingStudy",
        "MedicationAdministration",
        "Observation",
        "Procedure",
        "ServiceRequest",
        "Specimen",
    }
)
"""An Observation whose focus is one of these still describes its subject, as the stage of their cancer does."""
_FETUS = re.compile(r"fo?et(us|al)|embryo", re.IGNORECASE)


class UnknownModifierError(WardcastError):
    """A resource has a modifier that Wardcast cannot interpret, so it may not mean what it seems to."""


def check_modifier_extensions(site: Site, *elements: BackboneElement | None) -> None:
    """Raise `UnknownModifierError` if an element has a modifier extension that the site file does not call harmless."""
    for element in elements:
        if element:
            for extension in element.modifier_extension:
                _check_harmless(site, "modifierExtension", extension.url)


def check_resource_modifiers(site: Site, resource: DomainResource | Observation) -> None:
    """Raise `UnknownModifierError` for unknown implicit rules or modifier extensions in what is read of a resource.

    An Observation's components are left to its reader, which can refuse one and keep the others.
    """
    if resource.implicit_rules:
        _check_harmless(site, "implicitRules", resource.implicit_rules)
    check_modifier_extensions(site, resource, *_parts_that_are_read(resource))


def _check_harmless(site: Site, element_name: str, url: str) -> None:
    if url not in site.harmless_modifiers:
        raise UnknownModifierError(
            f'has the {element_name} "{url[:300]}", which may change its meaning. '
            "If it does not, add it to harmless_modifiers in the site file."
        )


def _parts_that_are_read(resource: DomainResource | Observation) -> Sequence[BackboneElement | None]:
    match resource:
        case Patient():
            return resource.link
        case Encounter():
            return resource.location
        case Condition():
            return resource.stage
        case Medication():
            return resource.ingredient
        case TreatmentResource():
            return (resource.adherence,)
    return ()


def has_other_focus(mapping: FeedMapping, observation: Observation, references: ReferenceResolver) -> bool:
    """Return whether an Observation in the patient's record describes someone else, such as a fetus or a donor."""
    return not all(_describes_patient(mapping, observation, focus, references) for focus in observation.focus)


def _describes_patient(
    mapping: FeedMapping, observation: Observation, focus: Reference, references: ReferenceResolver
) -> bool:
    """Return whether one focus is the Observation's subject, or something of theirs. Raise if it has no type."""
    focus_type = references.resolve_type(focus)
    if focus == observation.subject or focus_type in _FOCUS_TYPES_OF_THE_PATIENT:
        return True
    if focus_type == "Patient":
        focus_id = references.resolve_patient(focus, mapping.patient_ids)
        return focus_id == references.resolve_patient(observation.subject, mapping.patient_ids)
    if _FETUS.search(f"{focus.reference} {focus.display}"):
        return False
    if focus_type == "BodyStructure":
        # FHIR uses this type both for a tumour and for a fetus. Vital signs, and the inputs of a model that follows a
        # hospital stay, are measured on a whole body. So there the structure can only be another body.
        model_follows_stay = mapping.spec.variables[mapping.spec.episode.starts].is_stay
        is_vital_sign = any(code == "vital-signs" for _, code in extract_codes(*observation.category))
        return not (model_follows_stay or is_vital_sign)
    if focus_type:
        return False
    raise UnknownModifierError("has a focus of no known type, so it may not describe the patient. Send Type/id.")
