# An adult's risk of acute kidney injury in intensive care. See MODEL_CARD.md for its evidence and limits.
name: icu-kidney
title: Acute kidney injury in adult intensive care
step: 1h

variables:
  sex:
    resource: Patient
    element: gender
    categories: {female: female, male: male}
  birth_date:
    resource: Patient
    element: birthDate
  death:
    resource: Patient
    element: deceased
  # An Encounter is the first stay that it matches, so an ICU stay is never also the hospital stay.
  icu_stay:
    resource: Encounter
    element: type
    codes: [ICU, omop|32037]
    locations: [ICU, MICU, SICU, CCU, CICU, CVICU, CTICU, CSICU, NSICU, TSICU, ITU, intensive care,
      "*intensive care unit"]
  hospital_stay:
    resource: Encounter
    element: class
    codes: [IMP, ACUTE, NONAC]
    nested: false
  icu_unit:
    resource: Encounter
    element: serviceType
    categories: {medical: MICU, surgical: SICU}

  creatinine:
    codes: [loinc|2160-0, loinc|38483-4, loinc|14682-9, loinc|59826-8, omop|3016723, omop|3051825]
    unit: mg/dL
    units: {umol/L: {over: 88.42}, mmol/L: {over: 0.08842}, mg/L: {over: 10}}
    range: [0.05, 50]
  urea_nitrogen:
    codes: [loinc|3094-0, loinc|6299-2, loinc|14937-7, loinc|22664-7, omop|3013682, omop|3004295]
    unit: mg/dL
    units: {mmol/L: 2.801}
    range: [1, 350]
  potassium:
    codes: [loinc|2823-3, loinc|6298-4, loinc|32713-0, loinc|39789-3, omop|3023103, omop|3005456, omop|3043409]
    unit: mmol/L
    units: {mEq/L: 1}
    range: [1, 15]
  bicarbonate:
    codes: [loinc|1963-8, loinc|1959-6, loinc|1960-4, loinc|14627-4, loinc|2028-9, loinc|20565-8, omop|3016293,
      omop|3015632, omop|3014094]
    unit: mmol/L
    units: {mEq/L: 1}
    range: [1, 70]
  chloride:
    codes: [loinc|2075-0, loinc|2069-3, loinc|41650-3, omop|3014576, omop|3018572]
    unit: mmol/L
    units: {mEq/L: 1}
    range: [50, 170]
  calcium:
    codes: [loinc|17861-6, loinc|2000-8, loinc|49765-1, omop|3006906, omop|3032503]
    unit: mg/dL
    units: {mmol/L: 4.008, mEq/L: 2.004}
    range: [2, 30]  # refuses ionised calcium in mmol/L that is labelled as total calcium
  magnesium:
    codes: [loinc|19123-9, loinc|2601-3, loinc|21377-7, omop|3001420]
    unit: mg/dL
    units: {mmol/L: 2.431, mEq/L: 1.215}
    range: [0.1, 15]
  phosphate:
    codes: [loinc|2777-1, loinc|14879-1, loinc|2774-8, omop|3011904]
    unit: mg/dL
    units: {mmol/L: 3.097}
    range: [0.1, 30]
  glucose:
    codes: [loinc|2345-7, loinc|2339-0, loinc|41653-7, loinc|2340-8, loinc|14749-6, loinc|15074-8, loinc|14743-9,
      omop|3004501, omop|3000483]
    unit: mg/dL
    units: {mmol/L: 18.016}
    range: [5, 2500]
  lactate:
    codes: [{code: loinc|32693-4, unit: mmol/L}, {code: loinc|2524-7, unit: mmol/L},
      {code: loinc|2518-9, unit: mmol/L}, {code: loinc|2519-7, unit: mmol/L}, loinc|14118-4, loinc|59032-3,
      omop|3047181, omop|3018405]
    unit: mmol/L
    units: {mEq/L: 1, mg/dL: {over: 9.008}}
    range: [0.1, 40]
  ph:
    codes: [loinc|11558-4, loinc|2744-1, loinc|2746-6, omop|3010421, omop|3019977]
    unit: "[pH]"
    units: {"": 1, "1": 1}
    range: [6.3, 8.1]
  hemoglobin:
    codes: [loinc|718-7, loinc|20509-6, loinc|30313-1, loinc|30350-3, loinc|59260-0, omop|3000963, omop|3027484]
    unit: g/dL
    units: {g/L: {over: 10}, mmol/L: 1.611}
    range: [1, 28]
  platelets:
    codes: [loinc|777-3, loinc|26515-7, loinc|778-1, omop|3024929]
    unit: 10*3/uL
    units: {/uL: {over: 1000}, G/L: 1}
    range: [0, 3000]
  wbc:
    codes: [loinc|6690-2, loinc|26464-8, loinc|804-5, omop|3000905]
    unit: 10*3/uL
    units: {/uL: {over: 1000}, G/L: 1}
    range: [0, 600]
  bilirubin_total:
    codes: [loinc|1975-2, loinc|14631-6, loinc|42719-5, omop|3024128]
    unit: mg/dL
    units: {umol/L: {over: 17.1}}
    range: [0, 100]

episode:
  starts: icu_stay
  ends: death
  end: negative  # leaving the ICU without kidney injury is a negative label
  lookback: 48h
  rejoin: 3min  # a bed move whose two times were entered apart
  silence: 72h
  first_data: 24h  # a stay with no measurement by then began before the feed did, and teaches nothing
  eligible:
    - {node: age, at_least: 18, reason: "The patient is under 18, and the model covers adults only."}

requires:
  - {any_of: birth_date}
  - {any_of: creatinine, within: 48h}

outcomes:
  aki:
    # KDIGO stage 1 or worse, by creatinine alone.
    rule:
      any:
        - {variable: creatinine, rise: 0.2997, within: 48h}  # 26.5 umol/L, which is 0.3 mg/dL to two decimals
        - {variable: creatinine, times: 1.5, within: 7d}
    horizons: 24h
    label_lag: 6h
    recurs_after: 7d
    alert: {budget: 10, threshold: 0.3, quiet: 24h}
    readout: weighted
    weights:
      nodes:
        band: {centre: 1, ridge: 1}

learning:
  revise_every: 24h

monitoring:
  subgroups:
    women: {node: sex, states: female}
    men: {node: sex, states: male}

relearning:
  tiers: [band, [sex, unit, age, hours_in_hospital]]
  within_tiers: false
  required: [{from: band, to: all}]

nodes:
  band: {elapsed: slices, cuts: [3, 6, 12, 24, 36]}
  sex: {last: sex}
  unit: {last: icu_unit}
  age: {age: birth_date, cuts: &spread {percentiles: [5, 20, 40, 60, 80, 95]}}
  hours_in_hospital: {hours_before: hospital_stay, cuts: *spread}

  creatinine: {last: creatinine, cuts: *spread}
  urea_nitrogen: {last: urea_nitrogen, cuts: *spread}
  potassium: {last: potassium, cuts: *spread}
  bicarbonate: {last: bicarbonate, cuts: *spread}
  chloride: {last: chloride, cuts: *spread}
  calcium: {last: calcium, cuts: *spread}
  magnesium: {last: magnesium, cuts: *spread}
  phosphate: {last: phosphate, cuts: *spread}
  glucose: {last: glucose, cuts: *spread}
  lactate: {last: lactate, cuts: *spread}
  ph: {last: ph, cuts: *spread}
  hemoglobin: {last: hemoglobin, cuts: *spread}
  platelets: {last: platelets, cuts: *spread}
  wbc: {last: wbc, cuts: *spread}
  bilirubin_total: {last: bilirubin_total, cuts: *spread}

  # The course of kidney function, and how closely the team is following it.
  creatinine_change: {change: creatinine, cuts: [-0.3, -0.15, -0.05, 0.04, 0.14]}
  creatinine_trend: {trend: creatinine, over: 48h, cuts: [-0.15, -0.03, 0.01, 0.06]}
  creatinine_since: {since: creatinine, cuts: [2, 5, 11, 17, 23]}
  creatinine_count: {count: creatinine, over: 24h, cuts: &times [0, 1, 2, 4]}
  urea_nitrogen_change: {change: urea_nitrogen, cuts: *spread}
  urea_to_creatinine: {ratio: [urea_nitrogen, creatinine], cuts: *spread}
  potassium_count: {count: potassium, over: 24h, cuts: *times}
  lactate_count: {count: lactate, over: 24h, cuts: *times}
  ph_count: {count: ph, over: 24h, cuts: *times}
  ph_since: {since: ph, cuts: [0, 2, 5, 11, 23]}

arcs:
  - {from: aki, to: all}
  - {from: band, to: all}
