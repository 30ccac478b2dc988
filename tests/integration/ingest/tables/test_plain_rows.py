"""Reading a cohort's table by column gives what reading each row whole does."""

import numpy as np
import pytest

from tests.support.feeds.messy_cohorts import MODEL, write_messy_cohort
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.mapping.site_file import DEFAULT_SITE
from wardcast.ingest.tables.cohorts import plain_rows
from wardcast.ingest.tables.cohorts.column_groups import ColumnGroups, group_columns
from wardcast.ingest.tables.cohorts.visits import read_visits, read_wide_table
from wardcast.records.times import parse_instant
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


def test_a_table_may_date_its_visits_though_the_model_file_names_a_column_of_days(tmp_path, layout):
    path = tmp_path / "visits.csv"
    path.write_text("pid,time,diagnosis,size\n1,2020-06-01,2020-01-01,12\n")
    visits, _ = read_visits(layout, DEFAULT_SITE, read_wide_table(path, None, DEFAULT_SITE))
    assert visits.times.tolist() == [parse_instant("2020-06-01T12:00:00Z")]
