# The hourly risk is 1%, 9% or 30%, by the heart rate alone.
name: pulse
step: 1h
variables:
  birth_date: {resource: Patient, element: birthDate}
  icu_stay: {resource: Encounter, element: type, codes: ICU}
  sepsis_diagnosis: {resource: Condition, codes: snomed|91302008}
  drug: {resource: Procedure, codes: antibiotic}
  heart_rate: {codes: loinc|8867-4, unit: /min, range: [10, 350], per_slice: last}
episode: {starts: icu_stay, end: negative, silence: 48h}
requires: [{any_of: heart_rate, within: 4h}]
nodes:
  pulse: {last: heart_rate, cuts: [100, 120], states: [low, near, high], missing: unknown}
outcomes:
  sepsis:
    variable: sepsis_diagnosis
    horizons: 1h
    label_lag: 1h
    alert: {threshold: 0.1, quiet: 6h}
arcs: [{from: pulse, to: sepsis}]
priors:
  sepsis: {strength: 1000, rows: {low: [99, 1], near: [91, 9], high: [70, 30]}}
learning: {revise_every: 6h, hold: {observed_share: 0}}
