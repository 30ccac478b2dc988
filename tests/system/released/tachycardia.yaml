# An operator's own model, as written for the release. Its label lag is too short for the ward, so its lessons get held.
name: tachycardia
step: 1h
variables:
  icu_stay: {resource: Encounter, element: type, codes: ICU, locations: ICU}
  sepsis_diagnosis: {resource: Condition, codes: snomed|91302008}
  heart_rate: {codes: loinc|8867-4, unit: /min, range: [10, 350]}
episode: {starts: icu_stay, end: negative, silence: 48h}
requires: [{any_of: heart_rate, within: 4h}]
nodes:
  pulse: {last: heart_rate, cuts: [110], states: [normal, fast], missing: unknown}
outcomes:
  sepsis: {variable: sepsis_diagnosis, horizons: 1h, label_lag: 1h, alert: {threshold: 0.1}}
arcs: [{from: pulse, to: sepsis}]
priors:
  sepsis: {strength: 1000, rows: {normal: [999, 1], fast: [80, 20]}}
learning: {revise_every: 6h, from_slice: 1}
