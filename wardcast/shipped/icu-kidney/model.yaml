# An adult's risk of acute kidney injury in intensive care. See MODEL_CARD.md for its evidence and limits.
name: icu-kidney
title: Acute kidney injury in adult intensive care
step: 1h

# Each line of codes ends with what they mean. docs/reference/codes.md says how they were chosen and checked.
variables:
  sex:
    display: Sex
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
    codes: [
      ICU,  # HL7's intensive care unit
      snomed|305351004,  # admission to intensive care
      omop|32037, omop|581379,  # intensive care visit; critical care facility
    ]
    locations: [ICU, MICU, SICU, CCU, CICU, CVICU, CTICU, CSICU, NSICU, TSICU, ITU, intensive care,
      "*intensive care unit"]
    # The stay goes on through these. Short names are exact, since CT* is also CTICU, and ENDO may be a ward.
    trips: [
      CT, CT scan*, CT room*, MRI, MRI scan*, MRI room*, PET, PET-CT, X-ray, XRAY, ultrasound, nuclear medicine,
      imaging, diagnostic imaging, medical imaging, radiology, radiology department, RAD, RADDX, HRAD,
      IR, interventional radiology, angio, angiography, fluoroscopy,
      OR, main OR, operating room*, operating theat*, theatre, theatres, "theatre *", main theatre*,
      CATH, CATHLAB, "*cath lab*", "*catheter lab*", "*catheteri*ation lab*", EP lab,
      endoscopy, endoscopy suite, endoscopy unit, ENDOS, GI lab, bronchoscopy,
    ]
    recovery: [PACU, post*an*esthesia care unit, recovery, recovery room, theatre recovery]
  hospital_stay:
    resource: Encounter
    element: class
    codes: [IMP, ACUTE, NONAC]  # inpatient: any, acute, not acute
    nested: false
  icu_unit:
    display: Type of unit
    resource: Encounter
    element: serviceType
    categories: {medical: MICU, surgical: SICU}

  creatinine:
    display: Creatinine
    normal: [0.5, 1.2]
    worse: both  # a low value, or a fall, lowers the baseline from which a rise is measured
    codes: [
      loinc|2160-0, omop|3016723,  # serum or plasma, by mass
      loinc|38483-4, omop|3051825,  # blood, by mass
      loinc|14682-9, omop|3020564,  # serum or plasma, molar
      loinc|59826-8, omop|40762887,  # blood, molar
      loinc|77140-2, omop|46235076,  # serum, plasma or blood, molar
      loinc|21232-4, omop|3007760,  # arterial, by mass
    ]
    unit: mg/dL
    units: {umol/L: {over: 88.42}, mmol/L: {over: 0.08842}, mg/L: {over: 10}}
    range: [0.05, 50]
  urea_nitrogen:
    display: Urea nitrogen
    normal: [7, 20]
    worse: high
    codes: [
      loinc|3094-0, omop|3013682,  # serum or plasma, by mass
      loinc|6299-2, omop|3004295,  # blood, by mass
      loinc|14937-7,  # serum or plasma, molar
      loinc|22664-7, omop|3020779,  # urea, serum or plasma, molar. Urea by mass is another number, and is not bound
      loinc|72903-8, omop|43534077,  # urea, blood, molar
    ]
    unit: mg/dL
    units: {mmol/L: 2.801}
    range: [1, 350]
  potassium:
    display: Potassium
    normal: [3.5, 5.1]
    codes: [
      loinc|2823-3, omop|3023103,  # serum or plasma
      loinc|6298-4, omop|3005456,  # blood
      loinc|77142-8, omop|46235078,  # serum, plasma or blood
      loinc|32713-0, omop|3043409,  # arterial
      loinc|39789-3, omop|3041354,  # venous
    ]
    unit: mmol/L
    units: {mEq/L: 1}
    range: [1, 15]
  bicarbonate:
    display: Bicarbonate
    normal: [22, 29]
    worse: low
    codes: [
      loinc|1963-8, omop|3016293,  # serum or plasma
      loinc|1959-6, omop|3006576,  # blood
      loinc|1960-4, omop|3008152,  # arterial
      loinc|14627-4, omop|3027273,  # venous
      loinc|2028-9, omop|3015632,  # total carbon dioxide, serum or plasma
      loinc|20565-8, omop|3014094,  # total carbon dioxide, blood
      loinc|34728-6, omop|3031147,  # total carbon dioxide, blood, calculated
    ]
    unit: mmol/L
    units: {mEq/L: 1}
    range: [1, 70]
  chloride:
    display: Chloride
    normal: [98, 107]
    codes: [
      loinc|2075-0, omop|3014576,  # serum or plasma
      loinc|2069-3, omop|3018572,  # blood
      loinc|41650-3,  # arterial
    ]
    unit: mmol/L
    units: {mEq/L: 1}
    range: [50, 170]
  calcium:
    display: Calcium
    normal: [8.5, 10.3]
    codes: [
      loinc|17861-6, omop|3006906,  # total, serum or plasma, by mass
      loinc|2000-8, omop|3015377,  # total, serum or plasma, molar
      loinc|49765-1, omop|3032503,  # total, blood, by mass
    ]
    unit: mg/dL
    # Ionised calcium is often sent under these codes. In molar units, nearly all values this low are ionised.
    units: {mmol/L: {times: 4.008, at_least: 1.35}, mEq/L: {times: 2.004, at_least: 2.7}}
    range: [2, 30]
  magnesium:
    display: Magnesium
    normal: [1.6, 2.4]
    codes: [
      loinc|19123-9, omop|3001420,  # serum or plasma, by mass
      loinc|2601-3, omop|3012095,  # serum or plasma, molar
      loinc|21377-7, omop|3006916,  # blood, by mass
    ]
    unit: mg/dL
    units: {mmol/L: 2.431, mEq/L: 1.215}
    range: [0.1, 15]
  phosphate:
    display: Phosphate
    normal: [2.5, 4.5]
    codes: [
      loinc|2777-1, omop|3011904,  # serum or plasma, by mass
      loinc|14879-1, omop|3003458,  # serum or plasma, molar
      loinc|2774-8, omop|3024232,  # blood, by mass
    ]
    unit: mg/dL
    units: {mmol/L: 3.097}
    range: [0.1, 30]
  glucose:
    display: Glucose
    normal: [70, 140]
    codes: [
      loinc|2345-7, omop|3004501,  # serum or plasma, by mass
      loinc|2339-0, omop|3000483,  # blood, by mass
      loinc|74774-1, omop|44816672,  # serum, plasma or blood, by mass
      loinc|41651-1, omop|3031266,  # arterial, by mass
      loinc|41652-9, omop|3033408,  # venous, by mass
      loinc|32016-8, omop|3004077,  # capillary, by mass
      loinc|41653-7, omop|3034962,  # glucometer, by mass
      loinc|2340-8, omop|3011424,  # test strip, by mass
      loinc|14749-6, omop|3013826,  # serum or plasma, molar
      loinc|15074-8, omop|3020491,  # blood, molar
      loinc|39481-7, omop|3044242,  # arterial, molar
      loinc|39480-9, omop|3038515,  # venous, molar
      loinc|51596-5, omop|3040151,  # capillary, molar
      loinc|14743-9, omop|3001501,  # glucometer, molar
    ]
    unit: mg/dL
    units: {mmol/L: 18.016}
    range: [5, 2500]
  lactate:
    display: Lactate
    normal: [0.5, 2]
    worse: high
    codes: [
      {code: loinc|32693-4, unit: mmol/L}, omop|3047181,  # blood, molar
      {code: loinc|2524-7, unit: mmol/L}, omop|3014111,  # serum or plasma, molar
      {code: loinc|2518-9, unit: mmol/L}, omop|3018405,  # arterial, molar
      {code: loinc|2519-7, unit: mmol/L}, omop|3008037,  # venous, molar
      {code: loinc|32133-1, unit: mmol/L}, omop|3005491,  # venous plasma, molar
      loinc|14118-4, omop|3020138,  # serum or plasma, by mass
      loinc|59032-3, omop|40762125,  # blood, by mass
      loinc|30242-2, omop|3035561,  # arterial, by mass
      loinc|30241-4, omop|3002106,  # venous, by mass
    ]
    unit: mmol/L
    units: {mEq/L: 1, mg/dL: {over: 9.008}}
    range: [0.1, 40]
  ph:
    display: pH
    normal: [7.35, 7.45]
    worse: low
    codes: [
      loinc|11558-4, omop|3010421,  # blood
      loinc|2744-1, omop|3019977,  # arterial
      loinc|33254-4, omop|3029473,  # arterial, at the patient's temperature
      loinc|2746-6,  # venous
    ]
    unit: "[pH]"
    units: {"": 1, "1": 1, units: 1}
    range: [6.3, 8.1]
  hemoglobin:
    display: Haemoglobin
    normal: [12, 17]
    codes: [
      loinc|718-7, omop|3000963,  # blood
      loinc|20509-6, omop|3027484,  # calculated
      loinc|55782-7, omop|40758903,  # by oximetry
      loinc|30313-1, omop|3002173,  # arterial
      loinc|30350-3, omop|3004119,  # venous
      loinc|59260-0, omop|40762351,  # blood, molar
    ]
    unit: g/dL
    units: {g/L: {over: 10}, mmol/L: 1.611}
    range: [1, 28]
  platelets:
    display: Platelets
    normal: [150, 400]
    worse: low
    codes: [
      loinc|777-3, omop|3024929,  # automated
      loinc|26515-7, omop|3007461,  # any method
      loinc|778-1, omop|3010834,  # manual
    ]
    unit: 10*3/uL
    units: {/uL: {over: 1000, at_least: 1000}, G/L: 1}  # a lower count is in thousands, mislabelled
    range: [0, 3000]
  wbc:
    display: White cell count
    normal: [4, 11]
    codes: [
      loinc|6690-2, omop|3000905,  # automated
      loinc|26464-8, omop|3010813,  # any method
      loinc|804-5, omop|3003282,  # manual
      loinc|33256-9,  # corrected for nucleated red cells
    ]
    unit: 10*3/uL
    units: {/uL: {over: 1000, at_least: 50}, G/L: 1}  # a lower count is in thousands, mislabelled
    range: [0, 600]
  bilirubin_total:
    display: Bilirubin
    normal: [0.1, 1.2]
    worse: high
    codes: [
      loinc|1975-2, omop|3024128,  # serum or plasma, by mass
      loinc|14631-6, omop|3006140,  # serum or plasma, molar
      loinc|42719-5, omop|3028833,  # blood, by mass
    ]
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
    display: Acute kidney injury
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

learning:
  revise_every: 24h

monitoring:
  subgroups:
    women: {node: sex, states: female}
    men: {node: sex, states: male}

relearning:
  every: 60d
  episodes: 10000
  tiers: [band, [sex, unit, age, hours_in_hospital]]
  within_tiers: false
  required: [{from: band, to: all}]

nodes:
  band: {elapsed: slices, cuts: [1, 3, 6, 9, 12, 18, 24, 30, 36, 42], display: Time in the ICU}
  sex: {last: sex}
  unit: {last: icu_unit}
  age: {age: birth_date, display: Age, cuts: &spread {percentiles: [2, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 98]}}
  hours_in_hospital: {hours_before: hospital_stay, cuts: *spread, display: Time in hospital before the ICU}

  creatinine:
    {last: creatinine, cuts: [0.45, 0.55, 0.65, 0.75, 0.85, 0.95, 1.05, 1.2, 1.4, 1.6, 2, 2.5, 3, 4, 5, 7]}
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
  creatinine_change:
    {change: creatinine, cuts: [-1, -0.5, -0.25, -0.15, -0.05, -0.01, 0.02, 0.05, 0.08, 0.12, 0.16, 0.22]}
  creatinine_trend:
    {trend: creatinine, over: 48h, cuts: [-0.5, -0.2, -0.1, -0.05, -0.005, 0.005, 0.02, 0.05, 0.08, 0.11, 0.15]}
  creatinine_since: {since: creatinine, cuts: [0, 1, 2, 4, 6, 8, 11, 14, 17, 20, 23, 30]}
  creatinine_count: {count: creatinine, over: 24h, cuts: &times [0, 1, 2, 4]}
  urea_nitrogen_change: {change: urea_nitrogen, cuts: *spread}
  potassium_count: {count: potassium, over: 24h, cuts: *times}
  lactate_count: {count: lactate, over: 24h, cuts: *times}
  ph_count: {count: ph, over: 24h, cuts: *times}
  ph_since: {since: ph, cuts: [0, 2, 5, 11, 23]}

arcs:
  - {from: aki, to: all}
  - {from: band, to: all}
