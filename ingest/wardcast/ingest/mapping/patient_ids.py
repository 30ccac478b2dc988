"""The names under which patients' facts are kept: a FHIR id, a record number, or `system|value`."""

import re
from collections.abc import Iterable

from wardcast.errors import WardcastError
from wardcast.ingest.mapping.site_file import PatientsSection

_PLACEHOLDER = re.compile(r"unk(nown)?|none|null|n/?a|temp|pending|[0-]{3,}|9{6,}", re.IGNORECASE)


def is_valid_id(text: str) -> bool:
    """FHIR allows less, but real feeds send underscores and ids of 130 characters."""
    return 0 < len(text) <= 256 and text.isprintable() and "/" not in text and "?" not in text


def _plain(system: str) -> str:
    return system.strip().casefold().removeprefix("urn:oid:")


class PatientIdMapper:
    def __init__(self, patients: PatientsSection) -> None:
        self.record_number_systems, self._prefix = patients.identifier, patients.prefix
        self._trusted = set(map(_plain, patients.identifier))

    def has_record_number_system(self, systems: Iterable[str | None]) -> bool:
        return any(system and _plain(system) in self._trusted for system in systems)

    def from_record_number(self, value: str) -> str:
        """Without a site's system, a record number is taken as the patient's id."""
        name = (self._prefix if self.record_number_systems else "") + value.strip().replace("/", "%2F").replace(
            "?", "%3F"
        )
        if not (value.strip() and is_valid_id(name)) or "\ufffd" in name:
            raise WardcastError("names a patient by a number that is empty, over 256 characters, or not plain text.")
        if _PLACEHOLDER.fullmatch(value.strip()):
            raise WardcastError(f'names a patient by "{value.strip()}", which stands for no number.')
        return name

    def to_identifier(self, name: str) -> tuple[str | None, str] | None:
        """Return the system and value from which a name was made, or None if it stands for a FHIR id.

        Of several systems for record numbers, one that is a URI or an OID is preferred.

        >>> names = PatientIdMapper(PatientsSection(identifier=["GENERAL", "urn:oid:1.2.3"]))
        >>> [names.to_identifier(name) for name in ("mrn:7%2F1", "urn:lab|9", "p1")]
        [('urn:oid:1.2.3', '7/1'), ('urn:lab', '9'), None]
        """
        if self.record_number_systems and self._prefix and name.startswith(self._prefix):
            system = next(
                (system for system in self.record_number_systems if re.search(r":|^\d+\.\d", system)),
                self.record_number_systems[0],
            )
            return system, name.removeprefix(self._prefix).replace("%2F", "/").replace("%3F", "?")
        system, bar, value = name.partition("|")
        return (system or None, value) if bar else None

    def from_identifier(self, system: str | None, value: str) -> str:
        if self.has_record_number_system([system]):
            return self.from_record_number(value)
        if len(name := f"{system or ''}|{value.strip()}") > 512 or not (name.isprintable() and value.strip()):
            raise WardcastError(
                "names a patient by an identifier that is empty, over 512 characters, or not plain text."
            )
        return name
