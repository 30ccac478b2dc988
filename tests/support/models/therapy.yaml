# A causal model: stage confounds surgery, whose effect runs partly through a marker. A classifier reads the scan.
name: therapy
step: 1y
causal: true
variables:
  birth_date: {resource: Patient, element: birthDate}
  cancer: {resource: Condition, codes: snomed|254837009}
  relapse: {resource: Condition, codes: snomed|91302008}
  stage: {codes: loinc|21908-9, categories: {early: early, late: late}}
  spread: {codes: scan, categories: {absent: absent, present: present}, prevalence: {absent: 0.5, present: 0.5}}
  surgery: {resource: Procedure, codes: snomed|392021009, treatment: true}
  lactate: {codes: loinc|32693-4, unit: mmol/L, range: [0.1, 40]}
episode: {starts: cancer, end: censors, lookback: 1y}
nodes:
  year: {elapsed: slices, cuts: [1], states: [early, late]}
  stage: {last: stage, missing: unknown}
  spread: {last: spread}
  surgery: {has: surgery}
  marker: {last: lactate, cuts: [2], states: [low, high], missing: unknown}
outcomes:
  relapsed: {variable: relapse, horizons: [1y, 3y], label_lag: 90d}
arcs:
  - {from: stage, to: [surgery, spread, relapsed]}
  - {from: surgery, to: [marker, relapsed]}
  - {from: marker, to: relapsed}
  - {from: year, to: relapsed}
priors:
  stage: {strength: 200, rows: [60, 40]}
  spread: {strength: 100, rows: {early: [90, 10], late: [30, 70]}}
  surgery: {strength: 100, rows: {early: [70, 30], late: [20, 80]}}
  marker: {strength: 100, rows: {no: [40, 60], yes: [80, 20]}}
  relapsed:
    strength: 100
    noisy: {leak: 0.02, causes: {stage=late: 0.2, surgery=no: 0.05, marker=high: 0.1, year=early: 0.03}}
learning: {revise_every: 1y}
