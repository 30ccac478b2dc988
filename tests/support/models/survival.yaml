# A yearly survival model: a hazard with its covariates as parents, and censoring at the last contact.
name: survival
step: 1y
variables:
  sex: {resource: Patient, element: gender, categories: {female: female, male: male}}
  birth_date: {resource: Patient, element: birthDate}
  diagnosis: {resource: Condition, codes: snomed|254837009}
  last_contact: {codes: last-contact, categories: {lost: lost}}
  recurrence: {resource: Condition, codes: snomed|91302008}
  heart_rate: {codes: loinc|8867-4, unit: /min, range: [10, 350]}
  lactate: {codes: loinc|32693-4, unit: mmol/L, range: [0.1, 40]}
episode: {starts: diagnosis, ends: last_contact, end: censors, lookback: 1y, silence: 3y}
nodes:
  year: {elapsed: slices, cuts: [1], states: [early, late]}
  marker: {last: lactate, cuts: [2], states: [low, high], missing: unknown}
  rise: {change: lactate, cuts: [0]}
  visits: {count: heart_rate, over: 2y, cuts: [0, 1]}
outcomes:
  relapse: {variable: recurrence, horizons: [1y, 5y], label_lag: 90d}
arcs:
  - {from: year, to: relapse}
  - {from: marker, to: [relapse, rise]}
  - {from: visits, to: marker}
priors:
  relapse:
    strength: 50
    rows: {"early, low": [95, 5], "early, high": [70, 30], "late, low": [98, 2], "late, high": [90, 10]}
learning: {revise_every: 1y}
