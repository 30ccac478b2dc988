name: mammography
title: Whether a mass on a mammogram is malignant, from its description and the patient's age

variables:
  birth_date: {resource: Patient, element: birthDate}
  mammogram: {resource: DiagnosticReport, codes: loinc|24606-6}
  cancer: {resource: Condition, codes: [snomed|254837009, icd10|C50*]}
  shape: {codes: mass-shape, categories: {round: "1", oval: "2", lobular: "3", irregular: "4"}}
  margin:
    codes: mass-margin
    categories: {circumscribed: "1", microlobulated: "2", obscured: "3", ill-defined: "4", spiculated: "5"}
  density: {codes: mass-density, categories: {high: "1", iso: "2", low: "3", fatty: "4"}}

table:  # the headings of the Mammographic Mass data
  events: {cancer: {if: malignant}}
  followed: 90d

episode: {starts: mammogram, end: censors, lookback: 1d}

requires:
  - {any_of: [shape, margin]}

nodes:
  age: {age: birth_date, cuts: [40, 50, 60, 70], missing: unknown}
  shape: {last: shape, missing: unknown}
  margin: {last: margin, missing: unknown}
  density: {last: density, missing: unknown}

outcomes:
  malignant: {variable: cancer, horizons: 90d, label_lag: 30d}

arcs:  # the tree that `wardcast learn --structure tan` finds
  - {from: malignant, to: all}
  - {from: age, to: margin}
  - {from: margin, to: shape}
  - {from: shape, to: density}

priors:
  age: {strength: 5}
  shape: {strength: 5}
  margin: {strength: 5}
  density: {strength: 5}

learning: {revise_every: 7d}

relearning: {method: tan}
