name: breast-recurrence
title: Recurrence or death within 5 and 10 years, after surgery for breast cancer
step: 1y

# Each line of codes ends with what they mean. docs/reference/codes.md says how they were chosen and checked.
variables:
  birth_date: {display: Age, resource: Patient, element: birthDate}
  died: {display: Death, resource: Patient, element: deceased}
  surgery:
    display: Breast surgery
    resource: Procedure
    codes: [
      snomed|392021009, omop|4213045,  # lumpectomy
      snomed|69031006, omop|4286804,  # any removal of breast tissue
      snomed|64368001,  # partial mastectomy
      snomed|172043006,  # simple mastectomy
      snomed|70183006,  # subcutaneous mastectomy
      snomed|406505007, snomed|384723003,  # modified radical and radical mastectomy
    ]
  relapse:
    display: Recurrence
    resource: Condition
    codes: [
      recurrence,  # a local code
      icd10|C78*, icd10|C79*,  # spread to another organ
      snomed|94222008, snomed|94225005, snomed|94381002, snomed|94391008,  # to bone, brain, liver, lung
      snomed|128462008,  # any metastasis
      icd10|C77.0, icd10|C77.1, icd10|C77.2, icd10|C77.4, icd10|C77.5, icd10|C77.8,  # to nodes beyond the armpit
    ]
  lost: {display: Lost to follow-up, codes: follow-up, categories: {lost: lost}}
  size:
    display: Tumour size
    worse: high
    codes: [
      loinc|21889-1,  # tumour size
      loinc|33728-7, omop|3046581,  # its greatest dimension
    ]
    unit: mm
    units: {cm: 10}
    range: [0, 300]
    per_slice: last
  nodes:
    display: Positive lymph nodes
    normal: [0, 0]
    worse: high
    codes: [loinc|21893-3]  # all positive regional nodes. A count of macrometastases is only part of it
    unit: "{nodes}"
    units: {"": 1, "1": 1, "#": 1, "{#}": 1}
    range: [0, 100]
    per_slice: last
  grade:
    display: Tumour grade
    worse: high
    codes: [loinc|44648-4]  # Nottingham grade
    categories: {1-2: ["1", "2", G1, G2, loinc|LA27823-6, loinc|LA27824-4], "3": ["3", G3, loinc|LA27825-1]}
  pgr: {display: Progesterone receptor, codes: pgr, unit: fmol/L, range: [0, 20000], per_slice: last}
  er: {display: Oestrogen receptor, codes: er, unit: fmol/L, range: [0, 20000], per_slice: last}
  meno:
    display: Menopausal status
    codes: menopause
    categories: {pre: ["0", premenopausal], post: ["1", postmenopausal]}
  hormon:
    display: Hormone therapy
    resource: Medication
    codes: [
      rxnorm|10324, atc|L02BA01, omop|1436678,  # tamoxifen
      rxnorm|198240, omop|19019851, rxnorm|313195,  # its 10 mg and 20 mg tablets
      rxnorm|84857, atc|L02BG03, omop|1348265,  # anastrozole
      rxnorm|199224, omop|1348267, rxnorm|151124,  # its tablet, and Arimidex
      rxnorm|72965, atc|L02BG04, omop|1315946,  # letrozole
      rxnorm|200064, omop|19022830,  # its tablet
      rxnorm|258494, atc|L02BG06,  # exemestane
      rxnorm|310261, omop|19077218,  # its tablet
      rxnorm|282357, atc|L02BA03,  # fulvestrant
      rxnorm|727762, omop|1304048,  # its syringe
      atc|L02BA02, rxnorm|313428,  # toremifene, and its tablet
    ]
    treatment: true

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
  recurrence:
    display: Recurrence or death
    rule: {any: [{variable: relapse}, {variable: died}]}
    horizons: [5y, 10y]
    label_lag: 90d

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
