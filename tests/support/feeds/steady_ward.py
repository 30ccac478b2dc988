"""A ward of long-stay patients whose measurements come like clockwork, for tests of what happens when they do not."""

from collections.abc import Callable, Collection

from tests.support.feeds import fhir
from wardcast.simulation import fhir_resources

WELL = {"heart_rate": 80, "mean_bp": 85, "respiratory_rate": 16, "glucose": 110, "creatinine": 0.9}
CODES = {
    "heart_rate": ("8867-4", "/min"),
    "mean_bp": ("8478-0", "mm[Hg]"),
    "respiratory_rate": ("9279-1", "/min"),
    "glucose": ("2345-7", "mg/dL"),
    "creatinine": ("2160-0", "mg/dL"),
}
LEARNING_HOURS = 100
"""Long enough for the feeds' usual rates to be known."""


class SteadyWard:
    """Patients who are all admitted at `start`, and measured every hour. Times are hours from `fhir.ORIGIN`."""

    def __init__(self, variables: Collection[str], beds: int = 12, start: float = 0, prefix: str = "p") -> None:
        self.variables = variables
        self.start = start
        self.patients = [f"{prefix}{bed}" for bed in range(beds)]

    def admissions(self) -> list[fhir_resources.ResourceJson]:
        """Return each patient, and their open ICU stay."""
        return [event for who in self.patients for event in (fhir.patient(who), fhir.stay(who, self.start))]

    def discharges(self, first: float, apart: float) -> list[fhir_resources.ResourceJson]:
        """Return the ends of the stays: one at the hour `first`, and the others `apart` hours after each other."""
        return [fhir.stay(who, self.start, first + bed * apart) for bed, who in enumerate(self.patients)]

    def measurements(
        self, since: int, until: int, without: Collection[str] = (), value: Callable[[str], float] = WELL.__getitem__
    ) -> list[fhir_resources.ResourceJson]:
        """Return one value of each variable for each patient, in the middle of each hour of the stay in the range."""
        return [
            measurement(variable, value(variable), self.start + hour + 0.5, who)
            for hour in range(since, until)
            for who in self.patients
            for variable in self.variables
            if variable not in without
        ]

    def history(self) -> list[fhir_resources.ResourceJson]:
        """Return the admissions, and enough measurements for the feeds' usual rates to be known."""
        return self.admissions() + self.measurements(0, LEARNING_HOURS)


def measurement(variable: str, value: float, hours: float, who: str) -> fhir_resources.ResourceJson:
    """Return an Observation whose id follows from its patient, code and time, so that a repeat replaces it."""
    code, unit = CODES[variable]
    resource_id = f"{who}-{code}-{fhir.at(hours)}"
    return fhir_resources.build_observation(resource_id, who, code, value, unit, fhir.stamp(hours), vital_sign=False)
