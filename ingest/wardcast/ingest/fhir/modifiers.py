"""The parts of a FHIR resource that change what the rest of it means. `docs/fhir.md` lists them all.

An error's message continues a sentence that the resource's name begins.
"""

import re
from collections.abc import Iterator, Sequence

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import (
    BackboneElement,
    Condition,
    DomainResource,
    Encounter,
    Medication,
    Observation,
    Patient,
    TreatmentResource,
    extract_codes,
)
from wardcast.ingest.fhir.references import ReferenceResolver
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.site_file import Site

OTHER_FOCUS_REASON = "about someone or something other than the patient"

_PATIENTS_OWN = frozenset(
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
"""An Observation whose focus is one of these still describes its subject, as a stage describes a cancer."""
_FETUS = re.compile(r"fo?et(us|al)|embryo", re.IGNORECASE)


class UnknownModifierError(WardcastError):
    """A resource may not mean what it seems to, for a reason that Wardcast cannot interpret."""


def check_modifier_extensions(site: Site, *elements: BackboneElement | None) -> None:
    """Refuse a modifier extension on any of the elements, unless the site file says that it is harmless."""
    for element in elements:
        for extension in element.modifier_extension if element else ():
            _check_harmless(site, "modifierExtension", extension.url)


def check_resource_modifiers(site: Site, resource: DomainResource | Observation) -> None:
    """Refuse implicit rules, and a modifier extension on a resource or on any part of it that is read.

    An Observation's components are left to its reader, which refuses each one alone.
    """
    if resource.implicit_rules:
        _check_harmless(site, "implicitRules", resource.implicit_rules)
    check_modifier_extensions(site, resource, *_parts_read(resource))


def _check_harmless(site: Site, element: str, url: str) -> None:
    if url not in site.harmless_modifiers:
        raise UnknownModifierError(
            f'has the {element} "{url[:300]}", which may change its meaning. '
            "If it does not, add it to harmless_modifiers in the site file."
        )


def _parts_read(resource: DomainResource | Observation) -> Sequence[BackboneElement | None]:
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


def has_other_focus(terms: FeedMapping, observation: Observation, references: ReferenceResolver) -> bool:
    """Return whether an Observation in the patient's record describes someone else, such as a fetus or a donor."""
    return not all(_focus_is_patient(terms, observation, references))


def _focus_is_patient(terms: FeedMapping, observation: Observation, references: ReferenceResolver) -> Iterator[bool]:
    for focus in observation.focus:
        kind = references.resolve_type(focus)
        if focus == observation.subject or kind in _PATIENTS_OWN:
            yield True
        elif kind == "Patient":
            yield references.resolve_patient(focus, terms.patient_ids) == references.resolve_patient(
                observation.subject, terms.patient_ids
            )
        elif _FETUS.search(f"{focus.reference} {focus.display}"):
            yield False
        elif kind == "BodyStructure":
            # FHIR uses one type for a tumour and for a fetus. A stay's measurements are of a whole body, and so are
            # vital signs, so there it can only be another body.
            follows_stay = terms.spec.variables[terms.spec.episode.starts].is_stay
            is_vital_sign = any(code == "vital-signs" for _, code in extract_codes(*observation.category))
            yield not (follows_stay or is_vital_sign)
        elif kind:
            yield False
        else:
            raise UnknownModifierError(
                "has a focus of no known type, so it may not describe the patient. Send Type/id."
            )
