"""The same clinical acts, written as FHIR resources or as HL7 v2 messages, for a `Bed` to send.

The two classes have the same methods. Each returns a list of events, and takes times as hours from `fhir.ORIGIN`.
"""

from itertools import pairwise

from tests.support.feeds import fhir, hl7
from wardcast.simulation import fhir_resources

LOINC = {
    "heart_rate": ("8867-4", "/min"),
    "systolic_bp": ("8480-6", "mm[Hg]"),
    "mean_bp": ("8478-0", "mm[Hg]"),
    "respiratory_rate": ("9279-1", "/min"),
    "spo2": ("59408-5", "%"),
    "temperature": ("8310-5", "Cel"),
    "creatinine": ("2160-0", "mg/dL"),
    "urea_nitrogen": ("3094-0", "mg/dL"),
    "potassium": ("2823-3", "mmol/L"),
    "glucose": ("2345-7", "mg/dL"),
    "lactate": ("32693-4", "mmol/L"),
    "wbc": ("6690-2", "10*3/uL"),
}
"""Each variable's code and unit."""


class Fhir:
    """Writes each act as FHIR R4 resources. A visit is one Encounter, which is sent again whenever it changes."""

    def admission(self, who, visit, hours):
        """Return the Patient, and an open ICU Encounter."""
        return [fhir.patient(who), fhir.stay(who, hours, id=visit)]

    def discharge(self, who, visit, admitted, hours):
        """Return the Encounter with its end."""
        return [fhir.stay(who, admitted, hours, id=visit)]

    def transfer(self, who, visit, moves):
        """Return the Encounter with a location for each (place, hours) in `moves`, which is the whole visit so far."""
        locations = [{"location": {"display": place}, "period": {"start": fhir.stamp(hours)}} for place, hours in moves]
        for location, following in pairwise(locations):
            location["period"]["end"] = following["period"]["start"]
        _, admitted = moves[0]
        encounter = fhir.without(fhir.stay(who, admitted, id=visit), "type")
        return [encounter | {"location": locations}]

    def results(self, who, hours, values):
        """Return an Observation for each of {variable: value}."""
        observations = []
        for variable, value in values.items():
            code, unit = LOINC[variable]
            resource_id = f"{who}-{code}-{fhir.at(hours)}"
            observations.append(
                fhir_resources.build_observation(
                    resource_id, who, code, value, unit, fhir.stamp(hours), vital_sign=False
                )
            )
        return observations

    def sepsis(self, who, visit, onset, recorded):
        """Return a Condition with its time of onset."""
        return [fhir.sepsis(onset, recorded, who)]

    def sepsis_years_ago(self, who, visit, recorded):
        """Return a Condition that has no onset, and was resolved in 2019."""
        problem = fhir.without(fhir.sepsis(recorded, who=who), "onsetDateTime")
        return [problem | {"clinicalStatus": {"coding": [{"code": "resolved"}]}, "abatementDateTime": "2019-06"}]


class Hl7:
    """Writes each act as one HL7 v2 message."""

    def admission(self, who, visit, hours):
        """Return an A01 to the ICU."""
        return [hl7.adt("A01", hours, who=who, visit=visit, f44=hl7.time(hours))]

    def discharge(self, who, visit, admitted, hours):
        """Return an A03 with the times of admission and discharge."""
        return [hl7.adt("A03", hours, who=who, visit=visit, f44=hl7.time(admitted), f45=hl7.time(hours))]

    def transfer(self, who, visit, moves):
        """Return an A02 for the last (place, hours) in `moves`."""
        prior_place, _ = moves[-2]
        place, hours = moves[-1]
        return [hl7.adt("A02", hours, place, who=who, visit=visit, f6=prior_place)]

    def results(self, who, hours, values):
        """Return an ORU with an OBX for each of {variable: value}."""
        segments = []
        for variable, value in values.items():
            code, unit = LOINC[variable]
            segments.append(
                hl7.segment("OBX", f2="NM", f3=f"{code}^^LN", f5=value, f6=unit, f11="F", f14=hl7.time(hours))
            )
        return [hl7.oru(*segments, who=who, sent=hours)]

    def sepsis(self, who, visit, onset, recorded):
        """Return a PPR that adds an active problem, with its time of onset."""
        return [_add_sepsis_problem(who, recorded, f14="active", f16=hl7.time(onset))]

    def sepsis_years_ago(self, who, visit, recorded):
        """Return a PPR that adds a problem which was resolved in 2019."""
        return [_add_sepsis_problem(who, recorded, f9="20190614", f14="resolved")]


def _add_sepsis_problem(who, recorded, **fields):
    code = f"{fhir.SEPSIS_CODE}^Sepsis^SCT"
    problem = hl7.segment("PRB", f1="AD", f2=hl7.time(recorded), f3=code, f4="problem-1", **fields)
    return hl7.message("PPR^PC1", hl7.time(recorded), hl7.pid(who), problem)
