"""Simulated cohort tables whose columns are of every kind, and whose cells are now and then awkward or wrong."""

import csv
import random

MODEL = """
name: messy
step: 1y
variables:
  birth_date: {resource: Patient, element: birthDate}
  sex: {resource: Patient, element: gender, categories: {female: female, male: male}}
  died: {resource: Patient, element: deceased}
  diagnosis: {resource: Condition, codes: local|tumour}
  size: {codes: loinc|21889-1, unit: mm, units: {cm: 10}, range: [0, 3000], per_slice: last, worse: high}
  marker: {codes: local|marker, unit: "", range: [-5, 5000], per_slice: last}
  age_at_onset: {codes: local|onset-age, unit: a, range: [0, 400], per_slice: last}
  grade: {codes: local|grade, categories: {low: ["1", G1], high: ["2", G2]}, worse: high}
  chemo: {resource: Procedure, codes: local|chemo, treatment: true}
  diabetes: {resource: Condition, codes: local|diabetes}
table:
  only: {cohort: a}
  patient: pid
  visit: day (days)
  ignore: [notes]
  columns: {size: [size_cm (cm), diameter]}
  values: {marker: {"999": null, "998": "1000"}, grade: {GX: null}}
  events: {died: {if: status=2}}
  follow_up: futime (days)
episode:
  starts: diagnosis
  end: censors
  lookback: 90d
  longest: 6y
  eligible: [{node: age, at_least: 18, reason: The model covers adults only.}]
requires: [{any_of: [size, marker, grade], within: 2y}]
nodes:
  year: {elapsed: slices, cuts: [0, 2]}
  age: {age: birth_date, cuts: [50, 70], missing: unknown}
  sex: {last: sex, missing: unknown}
  size: {last: size, cuts: [20, 50], missing: unknown}
  marker: {last: marker, cuts: [1, 40], missing: unknown}
  onset: {last: age_at_onset, cuts: [50, 95], missing: unknown}
  grade: {last: grade, missing: unknown}
  chemo: {has: chemo}
  diabetes: {has: diabetes}
outcomes:
  death: {variable: died, horizons: [1y, 3y], label_lag: 0d}
arcs:
  - {from: year, to: death}
  - {from: age, to: death}
  - {from: sex, to: death}
  - {from: size, to: [death, grade]}
  - {from: marker, to: death}
  - {from: onset, to: death}
  - {from: grade, to: death}
  - {from: chemo, to: death}
  - {from: diabetes, to: death}
priors: {death: {regression: {}}}
"""

_BLANKS = ["", "NA", "#N/A", "?"]
_NUMBERS = ["0", "3", "7.5", "12.25", "22", "41.125", "64", "1.234", "007", "998", "999", "999.0"]
_ODD_NUMBERS = ["-2", "<5", "5 cm", "1,5", "1,234", "1e2", "5000", "big", "3-4", "'8"]
_AGES = ["35", "52.5", "61", "66.25", "74", "80", "300"], ["> 89", "12", "-1", "200", "old", "70,5"]
_DATES = ["2019-03-04", "2019-11-20", "2020-06-01", "2021-02-15", "2022-08-30"]
_ODD_DATES = ["03/04/2020", "25/04/2020", "2020", "2020-01-05 09:30", "1900-01-01", "soon", "2024-12-31"]
_IDS = [str(number) for number in range(12)], ["3.0", "1e+05", "1.2E+15", "unknown", "a/b", "=1+1"]
_YES_OR_NO = ["yes", "no", "1", "0", "N"]
_FINDINGS = {
    "age": _AGES,
    "Age (months)": (["480", "700.5", "801", "912"], ["2"]),
    "birth_date": (["1950-02-03", "1961-07-08"], ["1900-01-01", "1940"]),
    "sex": (["F", "male"], ["u", "x"]),
    "size": (_NUMBERS, _ODD_NUMBERS),
    "size_cm": (_NUMBERS[:7], [*_ODD_NUMBERS, "unknown"]),
    "diameter": (_NUMBERS, _ODD_NUMBERS),
    "21889-1": (["400", "999", "2000", "3"], _ODD_NUMBERS),
    "marker": (_NUMBERS, _ODD_NUMBERS),
    "age_at_onset": _AGES,
    "grade": (["1", "2.0", "G2", "low", "GX"], ["9"]),
    "chemo": (_YES_OR_NO, []),
    "diabetes": (_YES_OR_NO, ["2018-01-01", "perhaps"]),
    "race": (["White", "Asian", "2054-5"], ["declined"]),
    "ward": (["east", "west"], []),
    "notes": (["fine", "a, b"], ["12:30"]),
    "unrelated": (["1.5", "x"], ["2020-01-01 10:00"]),
}
_OUTCOMES = [
    {"status": (["0", "2", "2"], ["unknown"]), "futime": (["0", "200", "700", "1500", "2100"], ["-3", "unknown"])},
    {"died": (_YES_OR_NO, ["2021-01-01"]), "follow_up (months)": (["5", "20", "44.5"], ["long"])},
    {},
]
_TIMES = [
    {},
    {},
    {},
    {"diagnosis": (["yes", "yes", "no"], [])},
    {"diagnosis": (_DATES, _ODD_DATES)},
    {"day": (["0", "0", "190", "400", "1200"], ["9000", "-1"])},
    {"date": (_DATES, _ODD_DATES), "diagnosis": (_DATES[:2], ["yes"])},
    {"date": (_DATES, _ODD_DATES), "time": (["00:00"], [])},
    {"time": (_DATES, _ODD_DATES), "known": (_DATES, []), "error": (["no"], ["yes"])},
]
_PATIENTS = [{}, {"pid": _IDS}, {"patient": _IDS}, {"id": _IDS}, {"mrn": _IDS}]


def write_messy_cohort(path, seed, row_count=24):
    """Write a table for `MODEL`. Under half of the seeds, hardly any two rows have the same patient."""
    generator = random.Random(seed)
    columns = {heading: cells for heading, cells in _FINDINGS.items() if generator.random() < 0.55}
    columns |= generator.choice(_OUTCOMES) | generator.choice(_TIMES) | generator.choice(_PATIENTS)
    if generator.random() < 0.2:
        columns["cohort"] = ["a", "a", "b"], []
    if generator.random() < 0.5:
        many_ids = [str(number) for number in range(1000)], _IDS[1]
        columns = {heading: many_ids if cells is _IDS else cells for heading, cells in columns.items()}
    headings = generator.sample(list(columns), len(columns))

    def draw_cell(heading):
        usual, odd = columns[heading]
        return generator.choice(generator.choices([usual, odd or usual, _BLANKS], [88, 4, 8])[0])

    rows = [list(map(draw_cell, headings)) for _ in range(row_count)]
    if generator.random() < 0.2:
        rows[3].pop()
        rows[5].append(generator.choice(["", "spare"]))
    above = [["1"] * len(headings)] if generator.random() < 0.1 else []
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=generator.choice(",,;")).writerows([*above, headings, *rows])
    return path
