"""The shipped ICU models, unedited, on real exports: the MIMIC-III demo with the example site file, and CLIF's."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.support.oracles import mimic_iii
from tests.support.oracles.mimic_iii import DAY, HOUR
from tests.support.pipeline import source
from wardcast.cli.main import app
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.scores.patient_scores import PatientScores
from wardcast.features.scores.windows import Moments
from wardcast.records.facts import EFFECTIVE, KNOWN
from wardcast.records.times import NEVER
from wardcast.store.database import open_store
from wardcast.store.records import patient_records, patients
from wardcast.store.registry import models

MIMIC_SITE_FILE = Path(__file__).parents[4] / "docs/integrating/examples/mimic-iii.yaml"


class Replay(NamedTuple):
    """What `wardcast replay` left behind."""

    store: str
    risks: pd.DataFrame  # those that were shown


def replay(export, folder, *options):
    store = str(folder / "store.db")
    arguments = ["replay", export, "--store", store, "--predictions", folder / "risks.csv", *options]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    risks = pd.read_csv(folder / "risks.csv", dtype={"patient": str}, parse_dates=["time"])
    return Replay(store, risks[risks.status == "ok"])


def load_onsets(run, model):
    """Return each stay's onset, or None, by its (patient, start)."""

    def to_timestamp(time):
        return None if time == NEVER else pd.Timestamp(time, unit="ms")

    with open_store(run.store) as store, store.read() as connection:
        return {
            (patient, to_timestamp(episode.start)): to_timestamp(episode.onsets[0])
            for patient, risk in patients.stream_risks(connection, models.load_by_name(connection, model).id)
            for episode in risk.episodes
        }


@pytest.fixture(scope="module")
def mimic(data, tmp_path_factory):
    options = ["--site", MIMIC_SITE_FILE, "--model", "icu-sepsis", "--model", "icu-kidney"]
    return replay(data / "mimic-iii-demo", tmp_path_factory.mktemp("mimic"), *options)


@pytest.fixture(scope="module")
def tables(data):
    return mimic_iii.MimicTables(data / "mimic-iii-demo")


@pytest.fixture(scope="module")
def sepsis_onsets(tables):
    return mimic_iii.find_onsets(tables, mimic_iii.find_sepsis_times, recurs_after=14 * DAY)


def count_before_and_during(onsets):
    is_before = [onset <= start for (_, start), onset in onsets.items() if onset]
    return sum(is_before), len(is_before) - sum(is_before)


def test_sepsis_3_onsets_equal_an_independent_calculation(mimic, sepsis_onsets):
    assert load_onsets(mimic, "icu-sepsis") == sepsis_onsets
    assert (len(sepsis_onsets), *count_before_and_during(sepsis_onsets)) == (136, 73, 19)


def test_kdigo_onsets_equal_an_independent_calculation(mimic, tables):
    onsets = mimic_iii.find_onsets(tables, mimic_iii.find_kidney_injury_times, recurs_after=7 * DAY)
    assert load_onsets(mimic, "icu-kidney") == onsets
    assert count_before_and_during(onsets) == (19, 75)


def test_sofa_equals_an_independent_calculation_hour_by_hour(mimic, tables):
    """Only circulation may differ: an infusion is read hourly, so its last minutes leave the window early."""
    layout = Layout(source("icu-sepsis").spec)
    differences = []
    with open_store(mimic.store) as store, store.read() as connection:
        model_id = models.load_by_name(connection, "icu-sepsis").id
        for stay in tables.stays.itertuples():
            facts = facts_to_array(
                layout, patient_records.load_direct_facts(connection, model_id, str(stay.subject_id))
            )
            facts[:, KNOWN] = facts[:, EFFECTIVE]  # with hindsight, as a label has it
            scores = PatientScores(layout, facts)
            hours = pd.date_range(stay.intime, stay.end, freq="h", unit="ms")
            moments = Moments(hours.asi8.astype(float), hours.asi8.astype(float))
            points = np.column_stack([scores.evaluate(f"sofa_{organ}", moments) for organ in mimic_iii.ORGANS])
            differences.append(mimic_iii.compute_sofa(tables, stay.subject_id, hours) - points)
    differences = pd.concat(differences)
    assert not differences.drop(columns="circulation").any(axis=None)
    assert differences.circulation.min() == 0
    assert (differences.circulation > 0).mean() < 0.002


def test_nine_in_ten_hours_with_vital_signs_get_a_sepsis_risk_and_the_model_learns(mimic, tables, sepsis_onsets):
    risks = mimic.risks[mimic.risks.model == "icu-sepsis"]
    has_risk = set(zip(risks.patient, risks.time.dt.tz_localize(None), strict=True))
    hours = []
    for stay in tables.stays[tables.stays.dob + pd.DateOffset(years=18) <= tables.stays.intime].itertuples():
        patient = str(stay.subject_id)
        pulses = tables.series(stay.subject_id, "heart_rate").index
        until = sepsis_onsets[patient, stay.intime] or stay.end
        ends = [end for end in pd.date_range(stay.intime, until, freq="h") if end < until]
        hours += [(patient, end) for end in ends if ((pulses > end - HOUR) & (pulses <= end)).any()]

    assert len(hours) > 3000
    assert len(has_risk.intersection(hours)) >= 0.9 * len(hours)
    assert risks.model_version.max() > 1


def test_the_three_icu_models_give_risks_on_clif_with_no_site_file(data, tmp_path):
    """It takes every tenth patient, for speed."""
    export = tmp_path / "clif"
    export.mkdir()
    visits = pd.read_parquet(data / "clif-demo" / "clif_hospitalization.parquet")
    visits = visits[visits.patient_id.isin(sorted(set(visits.patient_id))[::10])]
    for path in (data / "clif-demo").glob("*.parquet"):
        table = pd.read_parquet(path)
        key = "hospitalization_id" if "hospitalization_id" in table else "patient_id"
        table[table[key].isin(visits[key])].to_parquet(export / path.name)
    names = ["icu-sepsis", "icu-kidney", "icu-mortality"]

    risks = replay(export, tmp_path, *(f"--model={name}" for name in names)).risks

    for name in names:
        model_risks = risks[risks.model == name]
        assert model_risks.patient.nunique() >= 7
        assert model_risks.risk.between(0, 1, inclusive="neither").all()
        assert model_risks.risk.nunique() > 100
