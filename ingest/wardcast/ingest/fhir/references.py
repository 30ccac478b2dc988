"""Works out which resource, or which patient, a FHIR reference points to.

Only the event itself is consulted: the reference, the Bundles around the resource, and the resources that it contains.
A resource's *key* is its "Type/id".
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from urllib.parse import parse_qsl

from msgspec import Raw

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import DECODE_ERRORS, Identifier, Patient, Reference, decode_header, decode_resource
from wardcast.ingest.mapping.patient_ids import PatientIdMapper, is_valid_id

MAX_CONTAINED_RESOURCES = 10_000
_URL_LENGTH_LIMIT = 2048
_RESOURCE_URL = re.compile(r"(?:[^?]*/)?(?P<type>[A-Z][A-Za-z]+)/(?P<id>[^/?]+)(?:/_history/[^/]*)?")
_OTHER_SUBJECT_TYPES = ("Group", "Device", "Location", "Organization", "Practitioner", "Substance", "Medication")
"""What FHIR allows a resource's subject to be, besides a Patient."""

BundleUrnMaps = tuple[Mapping[str, str], ...]
"""For each Bundle around a resource, innermost first: the "Type/id" of each entry, by its URN."""


def parse_resource_key(url: str) -> str | None:
    """Return the "Type/id" in a relative, absolute or versioned URL, or None if it has none.

    >>> parse_resource_key("https://ehr.example/fhir/Patient/7/_history/2")
    'Patient/7'
    """
    match = _RESOURCE_URL.fullmatch(url) if len(url) < _URL_LENGTH_LIMIT else None
    return f"{match['type']}/{match['id']}" if match and is_valid_id(match["id"]) else None


def parse_identifier_search(url: str | None) -> Identifier | None:
    """Return the identifier in a conditional reference or request, such as `Patient?identifier=system|7`."""
    if not url or len(url) >= _URL_LENGTH_LIMIT:
        return None
    query = url.rpartition("?")[2].replace("+", "%2B")  # a plus is part of the identifier, and not a space
    token = dict(parse_qsl(query)).get("identifier")
    if not token:
        return None
    system, _, value = token.rpartition("|")
    return Identifier(system or None, value)


def patient_id_from_identifiers(identifiers: Iterable[Identifier | None], patient_ids: PatientIdMapper) -> str | None:
    """Return a patient id made from the site's record number, or else from the first identifier that has a value."""
    usable = [identifier for identifier in identifiers if identifier and identifier.value]
    if not usable:
        return None
    record_numbers = (identifier for identifier in usable if patient_ids.has_record_number_system([identifier.system]))
    best = next(record_numbers, usable[0])
    return patient_ids.from_identifier(best.system, best.value or "")


@lru_cache(maxsize=4096)
def _parse_url_or_urn(reference: str, expected_type: str) -> str | None:
    if reference.startswith(("urn:uuid:", "urn:oid:")):
        urn_id = reference.rpartition(":")[2]
        if is_valid_id(urn_id):
            return f"{expected_type}/{urn_id}"
    return parse_resource_key(reference)


class ReferenceResolver:
    """Resolves the references in one resource, given the URNs of its Bundles and the resources that it contains."""

    def __init__(self, urn_maps: BundleUrnMaps = (), contained: Sequence[Raw] = ()) -> None:
        if len(contained) > MAX_CONTAINED_RESOURCES:
            raise WardcastError(
                f"contains over {MAX_CONTAINED_RESOURCES:,} resources, which is the limit. Send them apart."
            )
        self._urn_maps = urn_maps
        self._contained: dict[str, Raw] = {}  # by the text that refers to each: "#id"
        for raw_resource in contained:
            try:
                local_id = decode_header(raw_resource).id or ""
            except DECODE_ERRORS:
                continue
            self._contained[f"#{local_id.removeprefix('#')}"] = raw_resource

    def resolve_key(self, reference: Reference | None, expected_type: str) -> str | None:
        """Return the "Type/id" that a reference gives, or None. A URN that no Bundle defines gets `expected_type`."""
        if not (reference and reference.reference):
            return None
        target = reference.reference
        for keys_by_urn in self._urn_maps:
            target = keys_by_urn.get(target, target)
        return _parse_url_or_urn(target, expected_type)

    def resolve_type(self, reference: Reference) -> str | None:
        """Return the type of resource that a reference points to, or None if nothing says."""
        target = reference.reference or ""
        if raw_resource := self._contained.get(target):
            return decode_header(raw_resource).resource_type
        stated_type = (reference.type or "").rpartition("/")[2]
        key = self.resolve_key(reference, stated_type) or ""
        path, question_mark, _ = target.partition("?")
        searched_type = path.rpartition("/")[2] if question_mark else None
        return key.partition("/")[0] or stated_type or searched_type

    def resolve_contained(self, reference: Reference | None) -> object:
        """Return the contained resource that a reference such as "#bed" points to, or None if none can be decoded."""
        raw_resource = self._contained.get(reference.reference or "") if reference else None
        if not raw_resource:
            return None
        try:
            return decode_resource(raw_resource)
        except DECODE_ERRORS:
            return None

    def resolve_patient(self, subject: Reference | None, patient_ids: PatientIdMapper) -> str | None:
        """Return the id of the patient that a subject refers to, or None if it is something else, such as a Group.

        Raises `WardcastError` if the subject is missing or identifies nobody.
        """
        if key := self.resolve_key(subject, "Patient"):
            resource_type, _, resource_id = key.partition("/")
            if resource_type == "Patient":
                return resource_id
            if resource_type in _OTHER_SUBJECT_TYPES:
                return None
        if not subject or not (subject.reference or subject.identifier):
            raise WardcastError("has no subject.reference. Send Patient/{id}.")
        if subject.type in _OTHER_SUBJECT_TYPES:
            return None

        target = subject.reference or ""
        searched_identifier = parse_identifier_search(target) if "Patient?" in target else None
        identifiers = [searched_identifier, subject.identifier]
        contained = self.resolve_contained(subject)
        if isinstance(contained, Patient):
            identifiers += contained.identifier
        patient_id = patient_id_from_identifiers(identifiers, patient_ids)
        if patient_id is None:
            raise WardcastError(
                f'has the subject "{target[:80]}", which names no patient. Send Patient/{{id}} or an identifier.'
            )
        return patient_id


EMPTY_RESOLVER = ReferenceResolver()
"""The resolver for a resource that is in no Bundle and contains no others."""
