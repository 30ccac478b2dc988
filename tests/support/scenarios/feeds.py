"""The same clinical acts, written as FHIR resources or as HL7 v2 messages. Times are hours, and patients simulated."""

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
SEPSIS = "91302008"


class Fhir:
    def admission(self, who, visit, hours):
        return [fhir.patient(who), fhir.stay(who, hours, id=visit)]

    def discharge(self, who, visit, admitted, hours):
        return [fhir.stay(who, admitted, hours, id=visit)]

    def transfer(self, who, visit, moves):
        """`moves` holds each (place, hours) of the visit so far."""
        periods = [{"start": fhir.stamp(hours)} for _, hours in moves]
        for period, following in pairwise(periods):
            period["end"] = following["start"]
        places = [{"location": {"display": place}, "period": p} for (place, _), p in zip(moves, periods, strict=True)]
        return [fhir.without(fhir.stay(who, moves[0][1], id=visit), "type") | {"location": places}]

    def results(self, who, hours, values):
        time = fhir.stamp(hours)
        return [
            fhir_resources.build_observation(
                f"{who}-{code}-{fhir.at(hours)}", who, code, value, unit, time, vital_sign=False
            )
            for (code, unit), value in ((LOINC[name], value) for name, value in values.items())
        ]

    def sepsis(self, who, visit, onset, recorded):
        return [fhir.sepsis(onset, recorded, who)]

    def sepsis_years_ago(self, who, visit, recorded):
        problem = fhir.without(fhir.sepsis(recorded, who=who), "onsetDateTime")
        return [problem | {"clinicalStatus": {"coding": [{"code": "resolved"}]}, "abatementDateTime": "2019-06"}]


class Hl7:
    def admission(self, who, visit, hours):
        return [hl7.adt("A01", hours, who=who, visit=visit, f44=hl7.time(hours))]

    def discharge(self, who, visit, admitted, hours):
        return [hl7.adt("A03", hours, who=who, visit=visit, f44=hl7.time(admitted), f45=hl7.time(hours))]

    def transfer(self, who, visit, moves):
        (prior, _), (place, hours) = moves[-2:]
        return [hl7.adt("A02", hours, place, who=who, visit=visit, f6=prior)]

    def results(self, who, hours, values):
        segments = [
            hl7.segment("OBX", f2="NM", f3=f"{code}^^LN", f5=value, f6=unit, f11="F", f14=hl7.time(hours))
            for (code, unit), value in ((LOINC[name], value) for name, value in values.items())
        ]
        return [hl7.oru(*segments, who=who, sent=hours)]

    def sepsis(self, who, visit, onset, recorded):
        problem = self._problem(recorded, f14="active", f16=hl7.time(onset))
        return [hl7.message("PPR^PC1", hl7.time(recorded), hl7.pid(who), problem)]

    def sepsis_years_ago(self, who, visit, recorded):
        problem = self._problem(recorded, f9="20190614", f14="resolved")
        return [hl7.message("PPR^PC1", hl7.time(recorded), hl7.pid(who), problem)]

    def _problem(self, recorded, **fields):
        return hl7.segment("PRB", f1="AD", f2=hl7.time(recorded), f3=f"{SEPSIS}^Sepsis^SCT", f4="problem-1", **fields)
