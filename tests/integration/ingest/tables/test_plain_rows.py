"""Reading a cohort's table by column gives what reading each row whole does."""

from collections import Counter

import numpy as np
import pytest

from tests.support.feeds.messy_cohorts import MODEL, write_messy_cohort
from wardcast.app.workflows.study_data import open_study_data
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.files.summary import summarise_input
from wardcast.ingest.mapping.site_file import DEFAULT_SITE
from wardcast.ingest.tables.cohorts import plain_rows
from wardcast.ingest.tables.cohorts.column_groups import ColumnGroups, group_columns
from wardcast.ingest.tables.cohorts.visits import read_visits, read_wide_table
from wardcast.ingest.tables.cohorts.wide_table import WideTable
from wardcast.records.times import parse_instant
from wardcast.shipped import load_model_source
from wardcast.spec.loading import parse_spec

SEEDS = range(60)


@pytest.fixture(scope="module")
def layout():
    return Layout(parse_spec(MODEL, "messy.yaml"))


def read_only_whole_rows(monkeypatch):
    def without_variables(*arguments, **options):
        return ColumnGroups(patient=group_columns(*arguments, **options).patient)

    monkeypatch.setattr(plain_rows, "group_columns", without_variables)


def describe_visits(layout, path):
    try:
        visits, absent = read_visits(layout, DEFAULT_SITE, read_wide_table(path, None, DEFAULT_SITE))
    except WardcastError as error:
        return str(error)
    facts = [sorted(facts.tolist()) for facts in np.split(visits.facts, visits.offsets[1:-1])]
    unanswered = {name: is_empty.tolist() for name, is_empty in visits.unanswered.items()}
    return [facts[patient] for patient in visits.patients], visits.times.tolist(), visits.refusals, unanswered, absent


def test_visits_are_the_same(tmp_path, monkeypatch, layout):
    paths = [write_messy_cohort(tmp_path / f"{seed}.csv", seed) for seed in SEEDS]
    tables = [read_wide_table(path, None, DEFAULT_SITE) for path in paths[:20]]
    readers = (plain_rows.CohortReader(layout, DEFAULT_SITE, table, is_scoring=True) for table in tables)
    assert 0.3 < np.mean([reader.read_plain_rows().is_plain.mean() for reader in readers]) < 0.9

    by_column = [describe_visits(layout, path) for path in paths]
    read_only_whole_rows(monkeypatch)
    for path, expected in zip(paths, by_column, strict=True):
        assert describe_visits(layout, path) == expected, path.name


def describe_study(source, path):
    try:
        with open_study_data(source, [path], None, None, audit_scores=[]) as study:
            patients = [(patient_id, Counter(facts)) for patient_id, facts in study.load_patients()]
            groups = [
                (
                    patient.patient_id,
                    Counter(patient.stated_facts),
                    [part.deferred for part in patient.resources if part.deferred],
                )
                for patient in study.audit.spool.iter_patients()
            ]
            refusals = list(study.spool.dead_letters()), study.audit.refusals
            counts = summarise_input(study.spool), study.now, study.spool.event_hours
            return patients, groups, refusals, counts, study.undated_rows
    except WardcastError as error:
        return str(error)


def test_a_study_is_given_the_same_patients(tmp_path, monkeypatch):
    model_file = tmp_path / "messy.yaml"
    model_file.write_text(MODEL.replace("  visit: day (days)\n", ""))
    source = load_model_source(str(model_file))
    paths = [write_messy_cohort(tmp_path / f"{seed}.csv", seed) for seed in SEEDS[::2]]
    by_column = [describe_study(source, path) for path in paths]
    assert sum(not isinstance(study, str) and bool(study[-1].unanswered_by_patient) for study in by_column) > 3

    monkeypatch.setattr(WideTable, "read", lambda *_: None)
    for path, expected in zip(paths, by_column, strict=True):
        assert describe_study(source, path) == expected, path.name


def test_a_table_may_date_its_visits_though_the_model_file_names_a_column_of_days(tmp_path, layout):
    path = tmp_path / "visits.csv"
    path.write_text("pid,time,diagnosis,size\n1,2020-06-01,2020-01-01,12\n")
    visits, _ = read_visits(layout, DEFAULT_SITE, read_wide_table(path, None, DEFAULT_SITE))
    assert visits.times.tolist() == [parse_instant("2020-06-01T12:00:00Z")]
