name: breast-survival
title: Death from any cause within 5 and 10 years, after a diagnosis of breast cancer
step: 1y

# Each line of codes ends with what they mean. docs/reference/codes.md says how they were chosen and checked.
variables:
  birth_date: {display: Age, resource: Patient, element: birthDate}
  died: {display: Death, resource: Patient, element: deceased}
  cancer:
    display: Breast cancer
    resource: Condition
    codes: [
      snomed|254837009, omop|4112853, icd10|C50*,  # breast cancer
      snomed|372137005,  # primary
      snomed|372064008,  # of a woman's breast
      snomed|353431000119107, snomed|353511000119101,  # primary, of her left breast; of her right
      snomed|408643008,  # invasive ductal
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
    categories: {"1": ["1", G1, loinc|LA27823-6], "2": ["2", G2, loinc|LA27824-4], "3": ["3", G3, loinc|LA27825-1]}
  stage:
    display: Stage
    worse: high
    codes: [
      loinc|21908-9, omop|3022698, snomed|399537006,  # clinical
      loinc|21902-2, snomed|399588009,  # pathological
      snomed|399390009, Condition.stage,  # either
    ]
    categories:
      0-I: [
        "0", "1", 1A, 1B, I, IA, IB,
        snomed|258215001, snomed|261634002, snomed|261635001,  # 1, 1A, 1B
        snomed|1222605001, snomed|1222723001, snomed|1222724007, snomed|1222728005,  # AJCC 0, I, IA, IB
      ]
      II: [
        "2", 2A, 2B, II, IIA, IIB,
        snomed|258219007, snomed|261614003, snomed|261615002,  # 2, 2A, 2B
        snomed|1222765007, snomed|1222766008, snomed|1222769001,  # AJCC II, IIA, IIB
      ]
      III: [
        "3", 3A, 3B, 3C, III, IIIA, IIIB, IIIC,
        snomed|258224005, snomed|261638004, snomed|261639007, snomed|261640009,  # 3, 3A, 3B, 3C
        snomed|1222801008, snomed|1222802001, snomed|1222805004, snomed|1222806003,  # AJCC III, IIIA, IIIB, IIIC
      ]
      IV: ["4", IV, snomed|258228008, snomed|1222837003]  # 4, AJCC IV
  er:
    display: Oestrogen receptor
    codes: [
      loinc|85337-4, omop|36203168,  # stain of a breast cancer
      loinc|40556-3, omop|3041343,  # stain of any tissue
      loinc|16112-5,  # interpretation
    ]
    categories: &receptor
      negative: [snomed|260385009, loinc|LA6577-6]
      positive: [snomed|10828004, loinc|LA6576-8]
  pr:
    display: Progesterone receptor
    codes: [
      loinc|85339-0, omop|36203170,  # stain of a breast cancer
      loinc|40557-1,  # stain of any tissue
      loinc|16113-3, omop|3003289,  # interpretation
    ]
    categories: *receptor
  her2:
    display: HER2
    codes: [
      loinc|85319-2, omop|36203114,  # stain
      loinc|85318-4, omop|36203113,  # FISH
      loinc|48676-1,  # interpretation
    ]
    categories:  # FISH may give its ratio of HER2 to chromosome 17 as a band
      negative: [snomed|260385009, loinc|LA6577-6, less than 1.8]
      positive: [snomed|10828004, loinc|LA6576-8, greater than 2.2]
  chemo:
    display: Chemotherapy
    resource: Procedure
    codes: [
      snomed|367336001, omop|4273629,  # chemotherapy
      snomed|703423002, omop|45766298,  # with radiotherapy
      atc|L01AA01, atc|L01DB01, atc|L01BC06,  # cyclophosphamide, doxorubicin, capecitabine
      atc|L01CD*, atc|L01DB03, atc|L01XA02,  # the taxanes, epirubicin, carboplatin
      rxnorm|3002, rxnorm|1734919, omop|35606514,  # cyclophosphamide, and an injection of it
      rxnorm|3639, rxnorm|1790099, omop|42629347,  # doxorubicin, and an injection of it
      rxnorm|3995, rxnorm|1732186, omop|35605881,  # epirubicin, and an injection of it
      rxnorm|56946, rxnorm|583214, omop|1378388,  # paclitaxel, and an injection of it
      rxnorm|40048, rxnorm|597195, omop|1344909,  # carboplatin, and an injection of it
      rxnorm|1860480, omop|1718758,  # an injection of docetaxel
      rxnorm|1791701, omop|42628973,  # an injection of fluorouracil
      rxnorm|194000,  # capecitabine
    ]
    treatment: true
  hormone:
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
  radio:
    display: Radiotherapy
    resource: Procedure
    codes: [
      snomed|108290001, omop|4029715,  # radiotherapy
      snomed|1217123003,  # a course of it
      snomed|385798007, omop|4301466,  # care during it
      snomed|33195004, omop|4141448,  # external beam
      snomed|152198000,  # brachytherapy
      snomed|447759004, omop|40486537,  # brachytherapy of the breast
      snomed|113120007, omop|4012485, snomed|384692006, omop|4293738,  # interstitial and intracavitary brachytherapy
    ]
    treatment: true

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
  death: {display: Death from any cause, variable: died, horizons: [5y, 10y], label_lag: 90d}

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
  death: {regression: {changes_at: [2, 5]}}

learning: {revise_every: 30d}

monitoring:
  subgroups:
    er_negative: {node: er, states: negative}
    er_positive: {node: er, states: positive}
    node_negative: {node: nodes, states: <=0}
    over_70: {node: age, states: [70..80, ">80"]}

relearning:
  tiers: [year, [age, nodes, size, er, pr, her2, grade], stage, [chemo, hormone, radio]]
