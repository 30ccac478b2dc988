"""Sends chart entries to a FHIR server, in a way that is safe to repeat."""

from datetime import tzinfo
from typing import Any
from urllib.parse import urlencode

import httpx

from wardcast.records import own_output
from wardcast.records.times import SECOND
from wardcast.service.ehr.client import FhirClient
from wardcast.service.ehr.errors import EhrError, EhrUnavailableError
from wardcast.service.ehr.responses import FhirResponse
from wardcast.service.write_back_schema import ChartedScore, WriteBackSection
from wardcast.serving.access.patient_references import PatientNamingRules, is_fhir_id, to_system_uri
from wardcast.serving.sending import DeliveryFailure
from wardcast.serving.write_back.fhir_resources import build_chart_resource
from wardcast.store.delivery.chart_rows import ChartRecipient, ChartRow


def list_scopes(settings: WriteBackSection) -> str:
    """Return the SMART scopes that writing back needs, with spaces between."""
    return f"system/{settings.fhir.resource}.write system/Patient.read"


class FhirChannel:
    """A `ChartChannel` to a FHIR server.

    A patient who has a record number is looked up by it for each entry, so that the server's own id is used, and its
    own merges are respected. Any other is named by the FHIR id that the feed gave.
    """

    label = "FHIR"

    def __init__(
        self, client: FhirClient, settings: WriteBackSection, naming_rules: PatientNamingRules, zone: tzinfo | None
    ) -> None:
        self._client = client
        self._settings = settings
        self._zone = zone
        self._number_systems = list(filter(None, map(to_system_uri, naming_rules.record_number_systems)))

    def code_for(self, score: ChartedScore) -> str | None:
        """Return the score's FHIR code, if it has one."""
        return score.fhir_code

    def check_recipient(self, recipient: ChartRecipient) -> str | None:
        """Return why the server could not be sure who is meant, or None if it can."""
        if (recipient.record_number and self._number_systems) or is_fhir_id(recipient.fhir_id or ""):
            return None
        return "The feed gave no FHIR id. List the FHIR system of the record numbers under patients.identifier."

    def send(self, row: ChartRow) -> DeliveryFailure | None:
        """Find the patient, and write the entry under its own id, or on condition that it is not there yet."""
        try:
            patient = self._find_patient(row.entry.recipient)
            if isinstance(patient, DeliveryFailure):
                return patient
            response = self._write(build_chart_resource(row, patient, self._settings, self._zone), row.entry.id)
        except EhrUnavailableError as error:
            return DeliveryFailure(str(error), retry_after=round(error.retry_after * SECOND))
        except EhrError as error:
            return DeliveryFailure(str(error))
        if response.is_success and "html" in response.headers.get("content-type", ""):
            return DeliveryFailure("The answer is a web page. Check WARDCAST_WRITE_BACK_FHIR.")
        return None if response.is_success else _describe_failure(response)

    def hang_up(self) -> None:
        """Do nothing, since a server takes many connections."""

    def _write(self, resource: dict[str, Any], entry_id: str) -> FhirResponse:
        resource_type = resource["resourceType"]
        if self._settings.fhir.method == "put":
            return self._client.request("PUT", f"{resource_type}/{resource['id']}", resource=resource)
        del resource["id"]
        condition = urlencode({"identifier": f"{own_output.FHIR_SYSTEM}|{entry_id}"})
        return self._client.request("POST", resource_type, resource=resource, headers={"if-none-exist": condition})

    def _find_patient(self, recipient: ChartRecipient) -> str | DeliveryFailure:
        """Return the server's id for the patient, if exactly one record in use has their number and birth date."""
        number = recipient.record_number
        if not (number and self._number_systems):
            return recipient.fhir_id or ""
        tokens = [f"{_escape_search_value(system)}|{_escape_search_value(number)}" for system in self._number_systems]
        response = self._client.request("GET", "Patient", params={"identifier": ",".join(tokens)})
        if not response.is_success:
            return _describe_failure(response, "The search for the patient failed: ")
        candidates = [entry.get("resource", {}) for entry in response.json().get("entry", [])]
        matches = [patient for patient in candidates if self._is_current_record(patient, number)]
        if len(matches) != 1:
            return DeliveryFailure(f"{len(matches)} Patients in use have the record number.", is_refusal=True)
        [patient] = matches
        shorter, longer = sorted([patient.get("birthDate", ""), recipient.birth_date or ""], key=len)
        if not longer.startswith(shorter):  # either may be only a year, or absent
            return DeliveryFailure("The Patient with the record number has another birth date.", is_refusal=True)
        return str(patient["id"])

    def _is_current_record(self, patient: dict[str, Any], number: str) -> bool:
        """Check a search's result, since a server may ignore a parameter, and gives merged records too."""
        has_number = any(
            identifier.get("system") in self._number_systems
            and identifier.get("value") == number
            and identifier.get("use") != "old"
            for identifier in patient.get("identifier", [])
        )
        is_replaced = any(link.get("type") == "replaced-by" for link in patient.get("link", []))
        is_in_use = patient.get("active") is not False and not is_replaced
        return patient.get("resourceType") == "Patient" and has_number and is_in_use


def _describe_failure(response: FhirResponse, prefix: str = "") -> DeliveryFailure:
    """Return an unsuccessful answer as a failure. After an error of the server's own, it may hold the entry."""
    return DeliveryFailure(prefix + response.describe(), is_refusal=httpx.codes.is_client_error(response.status))


def _escape_search_value(text: str) -> str:
    return "".join(f"\\{character}" if character in "\\,|$" else character for character in text)
