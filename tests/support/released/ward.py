"""A simulated ward whose feed spans an upgrade. Even beds send FHIR, and odd beds HL7 v2."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.feeds import fhir, hl7

BEDS = 12
STAY_HOURS = 36
UPGRADE_HOUR = 110
LAST_HOUR = 146
OUTAGE_HOURS = range(98, UPGRADE_HOUR)
"""The ward sends no breathing rate in these hours, so the outage is still open at the upgrade."""

DENSE = "dense"
"""Charted every ten minutes, with a pulse that climbs within each hour."""
UNDATED = "undated"
"""Still in a bed at the upgrade, with a diagnosis that has no time of onset."""
TACHYCARDIC = "tachycardic"
"""Has an active alert at the upgrade."""
CORRECTED = "corrected"
"""Has one old lactate corrected before the upgrade, and another after it."""
MERGED = "merged"
"""Admitted as `TEMPORARY_ID`, and merged before the upgrade. An old lactate is withdrawn by HL7 v2 after it."""
TEMPORARY_ID = "unidentified"
LONG_STAYS = (DENSE, UNDATED, TACHYCARDIC, CORRECTED, MERGED)
"""These are in a bed from before the upgrade to the end."""
ERASED = "bed2-stay0"


@dataclass
class Hour:
    """The HL7 v2 messages and FHIR resources that the ward sends in one hour."""

    messages: list[str] = field(default_factory=list)
    resources: list[dict] = field(default_factory=list)

    def bodies(self) -> Iterator[bytes]:
        """Yield the hour's events as requests, or as Kafka messages."""
        if self.messages:
            yield "".join(self.messages).encode()
        if self.resources:
            yield fhir.encoded(fhir.bundle(self.resources))


class Ward:
    """The whole feed, the same on every run: short stays that follow each other in each bed, and the `LONG_STAYS`."""

    def __init__(self) -> None:
        self._hours: dict[int, Hour] = defaultdict(Hour)
        self._random = random.Random(0)
        for bed in range(BEDS):
            for number, admitted in enumerate(range(bed, LAST_HOUR, STAY_HOURS + 1)):
                falls_ill = (bed + number) % 4 == 0
                self._add_stay(f"bed{bed}-stay{number}", admitted, as_hl7=bed % 2 == 1, falls_ill=falls_ill)
        self._add_long_stays()

    def bodies(self, first_hour: int, end_hour: int) -> Iterator[bytes]:
        """Yield the events from `first_hour` until before `end_hour`, as requests or as Kafka messages."""
        for hour in range(first_hour, end_hour):
            yield from self._hours[hour].bodies()

    def write(self, folder: Path, first_hour: int = 0, end_hour: int = LAST_HOUR) -> Path:
        """Write the feed from `first_hour` until before `end_hour` as files in a new folder, and return the folder."""
        folder.mkdir()
        hours = [self._hours[hour] for hour in range(first_hour, end_hour)]
        fhir.write(folder / "ward.ndjson", [resource for hour in hours for resource in hour.resources])
        (folder / "ward.hl7").write_bytes("".join(message for hour in hours for message in hour.messages).encode())
        return folder

    def _vital_signs(self, hour: int, usual: dict[str, float]) -> dict[str, float]:
        charted = {name: round(value * self._random.gauss(1, 0.01), 1) for name, value in usual.items()}
        if hour in OUTAGE_HOURS:
            del charted["respiratory_rate"]
        return charted

    def _chart(self, patient: str, hour: int, usual: dict[str, float], *, as_hl7: bool = False) -> None:
        time = hour + 0.5
        charted = self._vital_signs(hour, usual).items()
        if as_hl7:
            results = [hl7.obx(name, value, time) for name, value in charted]
            self._hours[hour].messages.append(hl7.oru(*results, who=patient, sent=time))
        else:
            self._hours[hour].resources += [fhir.measured(name, value, time, patient) for name, value in charted]

    def _admit(self, patient: str, hour: int, *, as_hl7: bool = False) -> None:
        if as_hl7:
            self._hours[hour].messages.append(hl7.adt("A01", hour, who=patient, visit=f"{patient}-visit"))
        else:
            self._hours[hour].resources += [fhir.patient(patient), fhir.stay(patient, hour)]

    def _add_stay(self, patient: str, admitted: int, *, as_hl7: bool, falls_ill: bool) -> None:
        discharged = admitted + STAY_HOURS
        onset = admitted + 20
        self._admit(patient, admitted, as_hl7=as_hl7)
        for hour in range(admitted, discharged):
            is_ill = falls_ill and onset - 4 <= hour < onset + 4
            self._chart(patient, hour, fhir.ILL if is_ill else fhir.WELL, as_hl7=as_hl7)
        if falls_ill:
            self._hours[onset + 4].resources.append(fhir.sepsis(onset, onset + 4, patient))
        if as_hl7:
            self._hours[discharged].messages.append(hl7.adt("A03", discharged, who=patient, visit=f"{patient}-visit"))
        else:
            self._hours[discharged].resources.append(fhir.stay(patient, admitted, discharged))

    def _add_long_stays(self) -> None:
        admitted = 40
        merged = 50
        for patient in (DENSE, UNDATED, TACHYCARDIC, CORRECTED):
            self._admit(patient, admitted)
        self._admit(TEMPORARY_ID, admitted, as_hl7=True)
        self._hours[merged].messages.append(hl7.merge(TEMPORARY_ID, MERGED, merged))
        for hour in range(admitted, LAST_HOUR):
            for patient in (DENSE, UNDATED, CORRECTED):
                self._chart(patient, hour, fhir.WELL)
            self._chart(TACHYCARDIC, hour, fhir.WELL | ({"heart_rate": 130} if hour >= 90 else {}))
            self._chart(TEMPORARY_ID if hour < merged else MERGED, hour, fhir.WELL, as_hl7=True)
            for minute, pulse in ((10, 70), (20, 72), (40, 100), (50, 104)):
                self._hours[hour].resources.append(fhir.measured("heart_rate", pulse, hour + minute / 60, DENSE))
        self._hours[90].resources.append(fhir.without(fhir.sepsis(90, who=UNDATED), "onsetDateTime"))
        for hour, status in ((60, "F"), (UPGRADE_HOUR + 3, "W")):
            lactate = hl7.obx("lactate", 18, 60.5, status)
            self._hours[hour].messages.append(hl7.oru(lactate, order="withdrawn", who=MERGED, sent=hour + 0.5))
        for measured, corrected in ((45, 80), (55, UPGRADE_HOUR + 2)):
            original = fhir.measured("lactate", 18, measured + 0.5, CORRECTED)
            correction = fhir.measured("lactate", 1.8, measured + 0.5, CORRECTED, issued=corrected, id=original["id"])
            self._hours[measured].resources.append(original)
            self._hours[corrected].resources.append(correction | {"status": "corrected"})
