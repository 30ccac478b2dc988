# Binds to each kind of resource, with mCODE's codes for staging and tumour markers.
name: oncology
step: 1y
variables:
  birth_date: {resource: Patient, element: birthDate}
  death: {resource: Patient, element: deceased}
  cancer: {resource: Condition, codes: [snomed|254837009, snomed|254637007, icd10|C50*]}
  stage:
    codes: [loinc|21908-9, Condition.stage]
    categories:
      early: ["1", 1A, 2A, 2B, snomed|258215001, snomed|261634002, snomed|258219007, snomed|261614003]
      late: [3A, 3C, "4", snomed|258224005, snomed|261638004, snomed|258228008]
  marker:
    codes: [loinc|39004-7, loinc|85337-4]
    categories: {negative: snomed|260385009, positive: snomed|10828004}
  ca19_9: {codes: loinc|24108-3, unit: U/mL, range: [0, 1000000]}
  surgery: {resource: Procedure, codes: [snomed|359615001, snomed|392021009, omop|4213045]}
  gefitinib: {resource: Medication, codes: [rxnorm|349472, omop|1319193]}
episode: {starts: cancer, end: censors}
nodes:
  age: {age: birth_date, cuts: [60]}
  stage: {last: stage}
  marker: {last: marker}
  ca19_9: {last: ca19_9, cuts: [37]}
  surgery: {has: surgery}
  gefitinib: {has: gefitinib}
outcomes:
  died: {variable: death, horizons: 5y, label_lag: 90d}
arcs: [{from: stage, to: died}]
priors:
  died: {strength: 50, rows: [90, 10]}
