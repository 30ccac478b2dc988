# A static model: one risk from what is known on admission.
name: triage
variables:
  sex: {resource: Patient, element: gender, categories: {female: female, male: male}}
  birth_date: {resource: Patient, element: birthDate}
  icu_stay: {resource: Encounter, element: type, codes: ICU}
  sepsis_diagnosis: {resource: Condition, codes: snomed|91302008}
  heart_rate: {codes: loinc|8867-4, unit: /min, range: [10, 350]}
  lactate: {codes: loinc|32693-4, unit: mmol/L, range: [0.1, 40], per_slice: last}
episode: {starts: icu_stay, end: censors, lookback: 12h}
nodes:
  age: {age: birth_date, cuts: [65], states: [younger, older], missing: unknown}
  pulse: {last: heart_rate, cuts: [100], states: [normal, fast], missing: unknown}
  lactate: {last: lactate, cuts: [2, 4]}
outcomes:
  sepsis: {variable: sepsis_diagnosis, horizons: [4h, 8h], label_lag: 2h}
arcs:
  - {from: age, to: sepsis}
  - {from: sepsis, to: [pulse, lactate]}
priors:
  sepsis: {strength: 20, rows: {younger: [95, 5], older: [80, 20]}}
  pulse: {strength: 10, rows: {no: [80, 20], yes: [30, 70]}}
learning: {revise_every: 4h}
