# Sepsis from cultures, antibiotics and organ dysfunction. `docs/modelling/outcome-rules.md` shows its outcome.
name: sepsis-rule
step: 1h
variables:
  icu_stay: {resource: Encounter, element: type, codes: ICU, locations: ICU}
  blood_culture: {resource: DiagnosticReport, codes: loinc|600-7}
  antibiotic: {resource: MedicationAdministration, codes: [rxnorm|11124, rxnorm|29561]}
  vasopressor: {resource: MedicationAdministration, codes: rxnorm|7512}
  lactate: {codes: loinc|32693-4, unit: mmol/L, range: [0.1, 40]}
  creatinine: {codes: loinc|2160-0, unit: mg/dL, range: [0.05, 50]}
  platelets: {codes: loinc|777-3, unit: 10*3/uL, range: [0, 3000]}
episode: {starts: icu_stay, end: negative}
nodes:
  lactate: {last: lactate, cuts: [2]}
outcomes:
  sepsis:
    rule:
      all:
        - any:  # suspected infection, dated by the earlier of its two signs
            - {all: [{variable: blood_culture}, {variable: antibiotic}], ordered: true, within: 72h, at: first}
            - {all: [{variable: antibiotic}, {variable: blood_culture}], ordered: true, within: 24h, at: first}
        - any:  # organ dysfunction
            - {variable: vasopressor}
            - {variable: lactate, at_least: 2}
            - {variable: creatinine, times: 2, within: 7d}
            - {variable: platelets, below: 100, times: 0.5, within: 7d}
      within: 48h
      at: first
    horizons: 6h
    label_lag: 6d
    recurs_after: 14d
arcs: [{from: lactate, to: sepsis}]
priors:
  sepsis: {strength: 50, rows: [99, 1]}
