name: breast-recurrence
title: Recurrence or death within 5 and 10 years, after surgery for breast cancer
step: 1y

variables:
  birth_date: {resource: Patient, element: birthDate}
  died: {resource: Patient, element: deceased}
  surgery: {resource: Procedure, codes: [snomed|392021009, snomed|69031006]}
  relapse: {resource: Condition, codes: [recurrence, icd10|C77*, icd10|C78*, icd10|C79*]}
  lost: {codes: follow-up, categories: {lost: lost}}
  size: {codes: [loinc|21889-1, loinc|33728-7], unit: mm, units: {cm: 10}, range: [0, 300], per_slice: last}
  nodes:
    codes: [loinc|21893-3, loinc|85343-2]
    unit: "{nodes}"
    units: {"": 1, "1": 1, "#": 1, "{#}": 1}
    range: [0, 100]
    per_slice: last
  grade: {codes: loinc|44648-4, categories: {1-2: ["1", "2", G1, G2], "3": ["3", G3]}}
  pgr: {codes: pgr, unit: fmol/L, range: [0, 20000], per_slice: last}
  er: {codes: er, unit: fmol/L, range: [0, 20000], per_slice: last}
  meno: {codes: menopause, categories: {pre: ["0", premenopausal], post: ["1", postmenopausal]}}
  hormon: {resource: Medication, codes: [rxnorm|10324, rxnorm|198240, rxnorm|84857, rxnorm|72965], treatment: true}

table:  # the headings of the Rotterdam and GBSG2 tables in R's survival package
  patient: pid
  values: {size: {"<=20": 15, 20-50: 35, ">50": 60}}
  events:
    relapse: [{if: recur, at: rtime (days)}, {if: status, at: rfstime (days)}]
    died: {if: death, at: dtime (days)}
  follow_up: [dtime (days), rfstime (days)]

episode:
  starts: surgery
  ends: lost
  end: censors
  lookback: 90d
  longest: 15y
  eligible: [{node: age, at_least: 18, reason: The model covers adults only.}]

requires:
  - {any_of: birth_date}
  - {any_of: [size, nodes]}

nodes:
  year: {elapsed: slices, cuts: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 13]}
  age: {age: birth_date, cuts: [30, 35, 40, 45, 50, 55, 60, 65, 70, 75, 80], missing: unknown}
  nodes: {last: nodes, cuts: [0, 1, 2, 3, 4, 5, 7, 9, 12, 15, 20], missing: unknown}
  size: {last: size, cuts: [20, 50], missing: unknown}
  pgr: {last: pgr, cuts: [0, 4, 9, 19, 49, 99, 199, 499], missing: unknown}
  er: {last: er, cuts: [0, 4, 9, 19, 49, 99, 199, 499], missing: unknown}
  grade: {last: grade, missing: unknown}
  meno: {last: meno, missing: unknown}
  hormon: {has: hormon}

outcomes:
  recurrence: {rule: {any: [{variable: relapse}, {variable: died}]}, horizons: [5y, 10y], label_lag: 90d}

arcs:
  - {from: year, to: [recurrence, nodes]}
  - {from: age, to: [recurrence, meno]}
  - {from: nodes, to: [recurrence, size, hormon]}
  - {from: size, to: recurrence}
  - {from: pgr, to: recurrence}
  - {from: er, to: [recurrence, pgr]}
  - {from: grade, to: recurrence}
  - {from: meno, to: [recurrence, hormon]}
  - {from: hormon, to: recurrence}

priors:
  # The cuts are fine, so each step is small and is held close to its node's other steps.
  recurrence: {regression: {effect_sd: 0.2, straightness: 0.8, changes_at: [2, 5], change_sd: 0.12}}

learning: {revise_every: 30d}

monitoring:
  subgroups:
    premenopausal: {node: meno, states: pre}
    postmenopausal: {node: meno, states: post}

relearning:
  tiers: [year, [age, nodes, size, pgr, er, grade, meno], hormon]
