"""The PhysioNet/CinC Challenge 2019 files as a stream of FHIR events. `docs/replay.md` gives the mapping."""

import csv
import heapq
import random
import re
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from lzma import LZMAError
from math import isfinite, isnan
from pathlib import Path
from typing import NamedTuple

import msgspec

from wardcast.errors import WardcastError
from wardcast.records.times import HOUR, MINUTE, format_instant, to_datetime, to_instant
from wardcast.simulation import fhir_resources

FIRST_ADMISSION_TIME = to_instant(datetime(2020, 1, 1, tzinfo=UTC))
ADMISSION_GAP = 30 * MINUTE
MAX_FILE_BYTES = 4 * 2**20
_SEPSIS = "91302008"
_VITAL_SIGNS = ("HR", "O2Sat", "Temp", "SBP", "MAP", "DBP", "Resp", "EtCO2")
_MEASUREMENTS = {
    "HR": ("8867-4", "/min"), "O2Sat": ("59408-5", "%"), "Temp": ("8310-5", "Cel"),
    "SBP": ("8480-6", "mm[Hg]"), "MAP": ("8478-0", "mm[Hg]"), "DBP": ("8462-4", "mm[Hg]"),
    "Resp": ("9279-1", "/min"), "EtCO2": ("19891-1", "mm[Hg]"), "BaseExcess": ("11555-0", "mmol/L"),
    "HCO3": ("1963-8", "mmol/L"), "FiO2": ("3150-0", "1"), "pH": ("11558-4", "[pH]"),
    "PaCO2": ("2019-8", "mm[Hg]"), "SaO2": ("2708-6", "%"), "AST": ("1920-8", "U/L"),
    "BUN": ("3094-0", "mg/dL"), "Alkalinephos": ("6768-6", "U/L"), "Calcium": ("17861-6", "mg/dL"),
    "Chloride": ("2075-0", "mmol/L"), "Creatinine": ("2160-0", "mg/dL"),
    "Bilirubin_direct": ("1968-7", "mg/dL"), "Glucose": ("2345-7", "mg/dL"), "Lactate": ("32693-4", "mmol/L"),
    "Magnesium": ("19123-9", "mg/dL"), "Phosphate": ("2777-1", "mg/dL"), "Potassium": ("2823-3", "mmol/L"),
    "Bilirubin_total": ("1975-2", "mg/dL"), "TroponinI": ("10839-9", "ng/mL"), "Hct": ("4544-3", "%"),
    "Hgb": ("718-7", "g/dL"), "PTT": ("14979-9", "s"), "WBC": ("6690-2", "10*3/uL"),
    "Fibrinogen": ("3255-7", "mg/dL"), "Platelets": ("777-3", "10*3/uL"),
}  # fmt: skip
_COLUMNS = (*_MEASUREMENTS, "Age", "Gender", "Unit1", "Unit2", "HospAdmTime", "ICULOS", "SepsisLabel")


class PhysioNetStay(NamedTuple):
    name: str
    compressed_file: bytes  # the file, compressed so that a whole hospital fits in little memory

    def parse_rows(self) -> list[dict[str, float]]:
        try:
            lines = zlib.decompress(self.compressed_file).decode("utf-8-sig").splitlines()
        except UnicodeError as error:
            raise WardcastError(f"{self.name}.psv is not UTF-8 text: {error}") from None
        top = next((i for i, line in enumerate(lines) if "iculos" in line.lower()), 0)
        separator = max("|,;\t", key=lines[top].count) if lines else "|"
        table = csv.reader(lines[top:], delimiter=separator)
        header = [name.strip().lower() for name in next(table, [])]
        if absent := [name for name in _COLUMNS if name.lower() not in header]:
            raise WardcastError(f"{self.name}.psv lacks the challenge's columns {', '.join(absent[:5])}.")
        places, rows = [(name, header.index(name.lower())) for name in _COLUMNS], []
        for number, cells in enumerate(table, start=top + 2):
            if not "".join(cells).strip():
                continue
            try:
                row = {name: float(cells[i].strip().replace(",", ".") or "nan") for name, i in places}
                if not (0 < row["ICULOS"] < 10**5 and isfinite(row["SepsisLabel"])) or any(cells[len(header) :]):
                    raise ValueError("it needs an ICULOS, a SepsisLabel and no extra cells")
            except (ValueError, IndexError) as error:
                raise WardcastError(f"{self.name}.psv:{number} is not a row of numbers: {error}.") from None
            rows.append(row)
        if not rows:
            raise WardcastError(f"{self.name}.psv has no rows.")
        return sorted(rows, key=lambda row: row["ICULOS"])


def find_stays(sources: Sequence[Path], folds: Collection[int] = (), seed: int = 0) -> list[PhysioNetStay]:
    """Return the stays in folders, archives or files, shuffled. A stay's fold is its number modulo 5."""
    stays: dict[str, PhysioNetStay] = {}
    for source in sources:
        try:
            for path, content in _files(source):
                if len(content) > MAX_FILE_BYTES:
                    raise WardcastError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB for one stay.")
                name = Path(path).stem
                if not folds or int(re.sub(r"\D", "", name) or 0) % 5 in folds:
                    stay = PhysioNetStay(name, zlib.compress(content, 1))
                    if stays.setdefault(name, stay) != stay:
                        raise WardcastError(f"Two different files are called {name}.psv. Rename one.")
        except (OSError, EOFError, LZMAError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
            raise WardcastError(f"Cannot read {source} as a folder, archive or .psv file: {error}") from None
    if not stays:
        raise WardcastError("No .psv files were found" + (" in those folds." if folds else "."))
    ordered = sorted(stays.values())
    random.Random(seed).shuffle(ordered)
    return ordered


def _files(source: Path) -> Iterator[tuple[str, bytes]]:
    def wanted(name: str) -> bool:
        return name.lower().endswith(".psv") and not Path(name).name.startswith(".")

    if source.is_dir() or wanted(source.name):
        for path in source.rglob("*") if source.is_dir() else [source]:
            if wanted(path.name):
                with path.open("rb") as file:
                    yield str(path), file.read(MAX_FILE_BYTES + 1)
    elif zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as zipped:
            for name in filter(wanted, zipped.namelist()):
                with zipped.open(name) as inner:
                    yield name, inner.read(MAX_FILE_BYTES + 1)
    else:
        with tarfile.open(source, "r|*") as archive:
            for member in archive:
                if wanted(member.name) and member.isfile() and (extracted := archive.extractfile(member)):
                    yield member.name, extracted.read(MAX_FILE_BYTES + 1)


def stream_fhir_events(stays: Sequence[PhysioNetStay], start: int = FIRST_ADMISSION_TIME) -> Iterator[list[bytes]]:
    """Admit the stays one after another. For each, yield the events that come before the next admission."""
    waiting: list[tuple[int, int, int, bytes]] = []
    for i, stay in enumerate(stays):
        admitted = start + i * ADMISSION_GAP
        for j, (known, event) in enumerate(_events(stay, admitted)):
            heapq.heappush(waiting, (known, i, j, msgspec.json.encode(event)))
        due = []
        while waiting and (waiting[0][0] < admitted + ADMISSION_GAP or i + 1 == len(stays)):
            due.append(heapq.heappop(waiting)[-1])
        yield due


def _events(stay: PhysioNetStay, admitted: int) -> Iterator[tuple[int, fhir_resources.ResourceJson]]:
    rows, name = stay.parse_rows(), stay.name
    first = rows[0]
    gender = {0.0: "female", 1.0: "male"}.get(first["Gender"], "unknown")
    yield admitted, fhir_resources.build_patient(name, gender, _birth_date(first["Age"], admitted))
    if abs(first["HospAdmTime"]) < 10**5:
        yield admitted, fhir_resources.build_hospital_stay(name, admitted + round(min(first["HospAdmTime"], 0) * HOUR))
    unit = "MICU" if first["Unit1"] == 1 else "SICU" if first["Unit2"] == 1 else None
    yield admitted, fhir_resources.build_icu_stay(name, admitted, None, unit)
    for row in rows:
        time = admitted + round((row["ICULOS"] - 0.5) * HOUR)
        stamp = format_instant(time)
        for column, (code, ucum) in _MEASUREMENTS.items():
            if not isnan(value := row[column]):
                own, vital = f"{name}-{row['ICULOS']:g}-{code}", column in _VITAL_SIGNS
                yield time, fhir_resources.build_observation(own, name, code, value, ucum, stamp, vital_sign=vital)
    end = admitted + round(rows[-1]["ICULOS"] * HOUR)
    if labelled := [row["ICULOS"] for row in rows if row["SepsisLabel"] == 1]:
        onset = admitted + round((labelled[0] + 5.5) * HOUR)  # the label starts six hours before onset
        yield onset + 6 * HOUR, fhir_resources.build_condition(name, _SEPSIS, onset, recorded=onset + 6 * HOUR)
        end = max(end, onset)
    yield end + 15 * MINUTE, fhir_resources.build_icu_stay(name, admitted, end + 15 * MINUTE, unit)


def _birth_date(age: float, admitted: int) -> str | None:
    if not 0 <= age < 150:
        return None
    day = to_datetime(admitted)
    birthday = day.replace(year=day.year - int(age), day=min(day.day, 28) if day.month == 2 else day.day)
    return (birthday - timedelta(days=age % 1 * 365.25)).date().isoformat()
