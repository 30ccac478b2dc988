"""`ward-deterioration` on the CLIF demo, against a direct count from its tables."""

import numpy as np
import pandas as pd
import pytest

from tests.support.pipeline import source
from tests.support.spools import spool_files
from wardcast.features.discretisation import ELIGIBLE
from wardcast.ingest.event_reader import EventReader
from wardcast.records.times import HOUR, NEVER, to_instant
from wardcast.scoring.scored_runs import score_runs
from wardcast.studies.episodes import find_study_episodes

WARDS = ["ward", "stepdown"]
AFTER_ALL_STAYS = NEVER // 2


def read_table(data, name):
    return pd.read_parquet(data / "clif-demo" / f"clif_{name}.parquet")


@pytest.fixture(scope="module")
def version():
    return source("ward-deterioration").first_version()


@pytest.fixture(scope="module")
def episodes(data, version, tmp_path_factory):
    layout = version.model.layout
    tables = [data / "clif-demo" / f"clif_{name}.parquet" for name in ("patient", "hospitalization", "adt")]
    tables.append(tmp_path_factory.mktemp("clif") / "clif_vitals.parquet")
    read_table(data, "vitals").query("vital_category in ['heart_rate', 'spo2']").to_parquet(tables[-1])  # for speed
    with spool_files(EventReader(layout), *tables) as spool:
        return find_study_episodes(layout, spool.facts_by_patient(layout.spec), AFTER_ALL_STAYS)[0]


def test_onsets_equal_a_direct_count_of_transfers_and_deaths(data, episodes):
    moves = read_table(data, "adt").sort_values("in_dttm")
    came_from = moves.groupby("hospitalization_id").location_category.shift()
    transfers = moves[(moves.location_category == "icu") & came_from.isin(WARDS)]
    stays = read_table(data, "hospitalization").merge(read_table(data, "patient"), on="patient_id")
    stays["died"] = stays[["death_dttm", "discharge_dttm"]].min(axis=1)
    places = stays[stays.discharge_category == "Expired"].merge(moves, on=["patient_id", "hospitalization_id"])
    deaths = places[places.location_category.isin(WARDS) & places.died.between(places.in_dttm, places.out_dttm)]
    counted = [*zip(transfers.patient_id, transfers.in_dttm, strict=True)]
    counted += zip(deaths.patient_id, deaths.died, strict=True)

    onsets = [(study.patient_id, study.episode.onsets[0]) for study in episodes if study.episode.has_outcome(0)]

    assert (len(transfers), len(deaths)) == (38, 4)
    assert sorted(onsets) == sorted((patient, to_instant(time.to_pydatetime())) for patient, time in counted)


def test_ward_hours_without_vital_signs_get_no_risk_and_teach_nothing(data, version, episodes):
    vitals = read_table(data, "vitals").merge(read_table(data, "hospitalization"), on="hospitalization_id")
    pulses = vitals[vitals.vital_category == "heart_rate"]
    runs = [study.closed_slices(version.model.layout, AFTER_ALL_STAYS) for study in episodes]
    hour_count = 0
    risk_count = 0

    for study, scored in zip(episodes, score_runs(version, runs), strict=True):
        charted = (
            pulses.recorded_dttm[pulses.patient_id == study.patient_id].dt.as_unit("ms").astype("int64").to_numpy()
        )
        ends = study.episode.start + HOUR * np.array(scored.run.closed)
        is_recent = (charted >= np.maximum(ends - 12 * HOUR, study.episode.start)[:, None]) & (charted <= ends[:, None])
        has_risk = np.array(scored.statuses) == "ok"
        assert not (has_risk & ~is_recent.any(axis=1)).any()
        assert (has_risk == (np.array(scored.eligibility) == ELIGIBLE)).all()
        hour_count += len(ends)
        risk_count += has_risk.sum()

    assert 0 < risk_count < hour_count / 50
