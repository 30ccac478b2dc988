"""Resolves references, within the Bundles and the resource that hold them."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from urllib.parse import parse_qsl

from msgspec import Raw

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import DECODE_ERRORS, Identifier, Patient, Reference, decode_header, decode_resource
from wardcast.ingest.mapping.patient_ids import PatientIdMapper, is_valid_id

_REFERENCE = re.compile(r"(?:[^?]*/)?([A-Z][A-Za-z]+)/([^/?]+)(?:/_history/[^/]*)?")
_NOT_PATIENTS = ("Group", "Device", "Location", "Organization", "Practitioner", "Substance", "Medication")
MAX_CONTAINED_RESOURCES = 10_000

BundleUrnMaps = tuple[Mapping[str, str], ...]
"""Each enclosing Bundle's URNs to "Type/id", innermost first."""


def parse_resource_key(url: str) -> str | None:
    match = _REFERENCE.fullmatch(url) if len(url) < 2048 else None
    return f"{match[1]}/{match[2]}" if match and is_valid_id(match[2]) else None


def parse_identifier_search(url: str | None) -> Identifier | None:
    """Return the identifier in a conditional reference or request, such as `Patient?identifier=system|7`."""
    if (
        url
        and len(url) < 2048
        and (token := dict(parse_qsl(url.rpartition("?")[2].replace("+", "%2B"))).get("identifier"))
    ):
        system, _, value = token.rpartition("|")
        return Identifier(system or None, value)
    return None


@lru_cache(maxsize=4096)
def _key(reference: str, kind: str) -> str | None:
    if reference.startswith(("urn:uuid:", "urn:oid:")) and is_valid_id(own := reference.rpartition(":")[2]):
        return f"{kind}/{own}"
    return parse_resource_key(reference)


class ReferenceResolver:
    def __init__(self, urns: BundleUrnMaps = (), contained: Sequence[Raw] = ()) -> None:
        self._urns, self._contained = urns, dict[str, Raw]()
        if len(contained) > MAX_CONTAINED_RESOURCES:
            raise WardcastError(
                f"contains over {MAX_CONTAINED_RESOURCES:,} resources, which is the limit. Send them apart."
            )
        for raw in contained:
            try:
                self._contained[f"#{(decode_header(raw).id or '').removeprefix('#')}"] = raw
            except DECODE_ERRORS:
                continue

    def resolve_key(self, reference: Reference | None, kind: str) -> str | None:
        """Return the "Type/id" that a reference gives, if it gives one. A URN is taken to be of the `kind` expected."""
        if not (text := reference and reference.reference):
            return None
        for urns in self._urns:
            text = urns.get(text, text)
        return _key(text, kind)

    def resolve_type(self, reference: Reference) -> str | None:
        """Return the type of resource that a reference names, if anything says."""
        if raw := self._contained.get(reference.reference or ""):
            return decode_header(raw).resource_type
        stated = (reference.type or "").rpartition("/")[2]
        key = self.resolve_key(reference, stated) or ""
        searched, is_search, _ = (reference.reference or "").partition("?")
        return key.partition("/")[0] or stated or (searched.rpartition("/")[2] if is_search else None)

    def resolve_contained(self, reference: Reference | None) -> object:
        if not (raw := self._contained.get((reference and reference.reference) or "")):
            return None
        try:
            return decode_resource(raw)
        except DECODE_ERRORS:
            return None

    def resolve_patient(self, subject: Reference | None, names: PatientIdMapper) -> str | None:
        """Return the name of the patient that a subject refers to, or None if it refers to something else."""
        if key := self.resolve_key(subject, "Patient"):
            kind, _, own = key.partition("/")
            if kind == "Patient" or kind in _NOT_PATIENTS:
                return own if kind == "Patient" else None
        if not subject or not (subject.reference or subject.identifier):
            raise WardcastError("has no subject.reference. Send Patient/{id}.")
        if subject.type in _NOT_PATIENTS:
            return None
        text, own_record = subject.reference or "", self.resolve_contained(subject)
        identifiers = [parse_identifier_search(text) if "Patient?" in text else None, subject.identifier]
        identifiers += own_record.identifier if isinstance(own_record, Patient) else ()
        if usable := [one for one in identifiers if one and one.value]:
            best = min(usable, key=lambda one: not names.has_record_number_system([one.system]))
            return names.from_identifier(best.system, best.value or "")
        raise WardcastError(
            f'has the subject "{text[:80]}", which names no patient. Send Patient/{{id}} or an identifier.'
        )


EMPTY_RESOLVER = ReferenceResolver()
