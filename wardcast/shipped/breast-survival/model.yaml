name: breast-survival
title: Death from any cause within 5 and 10 years, after a diagnosis of breast cancer
step: 1y

variables:
  birth_date: {resource: Patient, element: birthDate}
  died: {resource: Patient, element: deceased}
  cancer: {resource: Condition, codes: [snomed|254837009, icd10|C50*]}
  lost: {codes: follow-up, categories: {lost: lost}}
  size: {codes: [loinc|21889-1, loinc|33728-7], unit: mm, units: {cm: 10}, range: [0, 300], per_slice: last}
  nodes:
    codes: [loinc|21893-3, loinc|85343-2]
    unit: "{nodes}"
    units: {"": 1, "1": 1, "#": 1, "{#}": 1}
    range: [0, 100]
    per_slice: last
  grade: {codes: loinc|44648-4, categories: {"1": ["1", G1], "2": ["2", G2], "3": ["3", G3]}}
  stage:
    codes: [loinc|21908-9, loinc|21902-2, Condition.stage]
    categories:
      0-I: ["0", "1", 1A, 1B, I, IA, IB, snomed|258215001, snomed|261634002]
      II: ["2", 2A, 2B, IIA, IIB, snomed|258219007, snomed|261614003, snomed|261615002]
      III: ["3", 3A, 3B, 3C, IIIA, IIIB, IIIC, snomed|258224005, snomed|261638004]
      IV: ["4", snomed|258228008]
  er: {codes: [loinc|85337-4, loinc|16112-5], categories: &receptor {negative: snomed|260385009, positive: snomed|10828004}}
  pr: {codes: [loinc|85339-0, loinc|16113-3], categories: *receptor}
  her2: {codes: [loinc|85319-2, loinc|48676-1], categories: *receptor}
  chemo: {resource: Procedure, codes: snomed|367336001, treatment: true}
  hormone: {resource: Medication, codes: [rxnorm|10324, rxnorm|198240, rxnorm|84857, rxnorm|72965], treatment: true}
  radio: {resource: Procedure, codes: [snomed|108290001, snomed|33195004], treatment: true}

table:  # METABRIC's headings
  columns: {size: size_mm}
  events: {died: {if: os_event}}
  follow_up: os_months (months)

episode:
  starts: cancer
  ends: lost
  end: censors
  lookback: 90d
  longest: 15y
  eligible: [{node: age, at_least: 18, reason: The model covers adults only.}]

requires:
  - {any_of: birth_date}
  - {any_of: [size, nodes, stage]}

nodes:
  year: {elapsed: slices, cuts: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 13]}
  age: {age: birth_date, cuts: [40, 50, 60, 70, 80], missing: unknown}
  nodes: {last: nodes, cuts: [0, 3, 9], missing: unknown}
  size: {last: size, cuts: [15, 20, 30, 50], missing: unknown}
  er: {last: er, missing: unknown}
  pr: {last: pr, missing: unknown}
  her2: {last: her2, missing: unknown}
  grade: {last: grade, missing: unknown}
  stage: {last: stage, missing: unknown}
  chemo: {has: chemo}
  hormone: {has: hormone}
  radio: {has: radio}

outcomes:
  death: {variable: died, horizons: [5y, 10y], label_lag: 90d}

arcs:
  - {from: year, to: [death, age, nodes, size]}
  - {from: age, to: death}
  - {from: nodes, to: [death, stage]}
  - {from: size, to: [death, stage]}
  - {from: er, to: [death, pr, her2, grade]}
  - {from: pr, to: death}
  - {from: her2, to: death}
  - {from: grade, to: death}
  - {from: stage, to: death}
  - {from: chemo, to: death}
  - {from: hormone, to: death}
  - {from: radio, to: death}

priors:
  death: {regression: {changes_at: [2, 5], ordered: [grade, stage]}}

learning: {revise_every: 30d}

monitoring:
  subgroups:
    er_negative: {node: er, states: negative}
    er_positive: {node: er, states: positive}
    node_negative: {node: nodes, states: <=0}
    over_70: {node: age, states: [70..80, ">80"]}

relearning:
  tiers: [year, [age, nodes, size, er, pr, her2, grade], stage, [chemo, hormone, radio]]
