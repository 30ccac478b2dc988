"""Simulated hospitals for the tests of learning across sites: cohorts as tables, and wards as events."""

import numpy as np
import pandas as pd

from wardcast.app.demo import drift_demo
from wardcast.records.times import DAY
from wardcast.shipped import load_model_source
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard

_VARIABLES = """
name: simulated
variables:
  start: {resource: Condition, codes: start}
  death: {resource: Condition, codes: death}
  marker: {codes: marker, unit: '1', range: [-10, 10]}
  stage: {codes: stage, categories: {I: I, II: II, III: III, IV: IV}}
  drug: {codes: drug, categories: {placebo: placebo, active: active}, treatment: IS_TREATMENT}
table: {events: {death: {if: death}}, follow_up: years (years), patient: mrn}
episode: {starts: start, end: censors}
nodes:
  marker: {last: marker, cuts: {percentiles: [25, 50, 75]}, missing: unknown}
  stage: {last: stage, missing: unknown}
  drug: {last: drug, missing: unknown}
"""
MODEL_FILES = {
    "exact": _VARIABLES.replace("IS_TREATMENT", "false")
    + "outcomes: {death: {variable: death, horizons: 3y, label_lag: 0d}}\narcs: [{from: death, to: all}]\n",
    "weighted": _VARIABLES.replace("IS_TREATMENT", "false")
    + "outcomes: {death: {variable: death, horizons: 3y, label_lag: 0d, readout: weighted}}\n"
    + "arcs: [{from: death, to: all}]\n",
    "hazard": _VARIABLES.replace("IS_TREATMENT", "true")
    + """  year: {elapsed: slices, cuts: [0, 1, 2]}
step: 1y
outcomes: {death: {variable: death, horizons: 3y, label_lag: 0d}}
arcs: [{from: year, to: death}, {from: marker, to: death}, {from: stage, to: death}, {from: drug, to: death}]
priors: {death: {regression: {ordered: [stage], changes_at: [2]}}}
""",
}


def draw_cohort(site, size, *, log_odds=-2.8, marker_effect=0.7):
    """Return one hospital's patients, followed for five years. Stage IV is rare, and nobody in it has the drug."""
    random = np.random.default_rng(list(site.encode()))
    marker = random.normal(size=size).round(2)
    stage = random.choice(4, size, p=[0.4, 0.35, 0.24, 0.01])
    is_treated = (random.random(size) < 0.5) & (stage < 3)
    hazards = 1 / (1 + np.exp(-(log_odds + marker_effect * marker + 0.5 * stage - 0.5 * is_treated)))
    years = random.geometric(hazards) - 0.5
    return pd.DataFrame(
        {
            "mrn": [f"{site}-{number:05}" for number in range(size)],
            "hospital": site,
            "marker": marker,
            "stage": np.array(["I", "II", "III", "IV"])[stage],
            "drug": np.where(is_treated, "active", "placebo"),
            "death": (years < 5).astype(int),
            "years": years.clip(max=5),
        }
    )


def write_ward(path, seed, first_day=0, days=2):
    """Write some days of the drift demo's ward as FHIR events, and return the path."""
    spec = load_model_source(str(drift_demo.DRIFT_MODEL_FOLDER)).spec
    start = SIMULATION_START + first_day * DAY
    ward = SimulatedWard(spec, drift_demo.load_scenario().model_copy(update={"beds": 40}), seed, start)
    path.write_bytes(b"\n".join(ward.advance_to(start + days * DAY)))
    return path
