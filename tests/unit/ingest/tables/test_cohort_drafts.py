"""A cohort's columns become a model file, and that file's `table` section reads the cohort's rows."""

from pathlib import Path

import pytest
import yaml

from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.items import IgnoredItem, resources_of
from wardcast.ingest.tables.cohorts.translation import UNKNOWN_OUTCOME, CohortTranslator
from wardcast.ingest.tables.rows import TableRow, encode_row
from wardcast.ingest.tables.sheets.discretisation import infer_column_type, tidy_numeric_columns
from wardcast.ingest.tables.sheets.expert_answers import read_expert_answers
from wardcast.ingest.tables.sheets.model_draft import DraftOptions, ModelDraft
from wardcast.ingest.tables.sheets.sheet import Sheet
from wardcast.spec.schema import ModelSpec


def make_sheet(**columns):
    cells = {heading: [str(value) for value in values] for heading, values in columns.items()}
    row_count = len(next(iter(cells.values())))
    return Sheet(Path("cohort.csv"), cells, list(range(2, row_count + 2)), ".")


def draft(sheet, **options):
    model_draft = ModelDraft(sheet, DraftOptions(**options))
    return yaml.safe_load(model_draft.render("study", model_draft.readouts[0]))


COHORT = make_sheet(id=range(20), size=range(10, 30), status=[0, 2] * 10, os_days=range(100, 2100, 100))


@pytest.fixture(scope="module")
def translator():
    return CohortTranslator(ModelSpec.model_validate(draft(COHORT, outcomes=["death:status=2"])))


def cohort_row(cells, blank=()):
    return TableRow(cells, layout="wide", dated=False, blank=list(blank))


def test_a_few_whole_numbers_are_categories_and_many_are_measurements():
    sheet = make_sheet(stage=[10, 2, 1, 2] * 5, size=range(1, 21), site=["A"] * 20)
    assert infer_column_type(sheet, "stage", bins=2).states == ("1", "2", "10")
    assert infer_column_type(sheet, "size", bins=2).cuts == [10.0]
    assert infer_column_type(sheet, "site", bins=2) is None


def test_a_typo_among_measurements_is_refused_with_its_line():
    with pytest.raises(WardcastError, match='line 12 gives size as "l2"'):
        infer_column_type(make_sheet(size=[*range(10), "l2"]), "size", bins=2)


def test_units_bounds_and_unknowns_are_taken_out_of_measurements():
    tidy = tidy_numeric_columns(make_sheet(size=["<1 mm", "unknown", *(f"{size} mm" for size in range(2, 12))]))
    assert tidy.sheet.columns["size"][:3] == ["1", "", "2"]
    assert (tidy.units, tidy.placeholders) == ({"size": "mm"}, {"size": ["unknown"]})


def test_a_follow_up_makes_a_survival_model():
    model = draft(COHORT, outcomes=["death:status=2"])
    assert model["table"] == {
        "events": {"death": {"if": "status=2", "otherwise": ["0"]}},
        "follow_up": "os_days (days)",
        "patient": "id",
    }
    assert (model["step"], model["outcomes"]["death"]["horizons"]) == ("1y", ["3y"])
    assert list(model["nodes"]) == ["period", "size"]


def test_no_follow_up_makes_a_classifier():
    model = draft(make_sheet(size=range(10, 30), died=["yes", "no"] * 10))
    assert model["table"] == {"events": {"died": {"if": "died"}}, "followed": "30d"}
    assert model["arcs"] == [{"from": "died", "to": "all"}]


@pytest.mark.parametrize("heading", ["unit", "care_unit"])
def test_a_column_of_hospital_units_becomes_a_predictor_that_is_read(heading):
    model = draft(make_sheet(**{heading: ["MICU", "SICU"] * 10}, died=["yes", "no"] * 10))
    reader = EventReader(Layout(ModelSpec.model_validate(model)))
    [item] = reader.read(encode_row(cohort_row({"patient": "p1", heading: "SICU", "died": "no"})), "here")
    values = {fact.variable: fact.value for resource in resources_of(item) for fact in resource.facts}
    assert values[heading] == 1


def test_an_outcome_with_codes_is_not_guessed():
    with pytest.raises(WardcastError, match="Say which column is the outcome"):
        draft(COHORT)


def test_an_outcome_comes_at_the_end_of_follow_up(translator):
    row = translator.translate_row(cohort_row({"id": "7.0", "size": "12", "status": "2", "os_days": "10"}))
    assert row.row == {
        "patient": "7",
        "size": "12",
        "death (hours after the start)": "240.000000000",
        "follow_up (hours)": "240.000000000",
    }


def test_a_row_with_no_outcome_does_not_pass_for_a_survivors(translator):
    row = cohort_row({"id": "7", "size": "12", "os_days": "10"}, blank=["status"])
    assert translator.translate_row(row) == IgnoredItem(UNKNOWN_OUTCOME)


def test_a_status_that_the_model_file_does_not_list_is_refused(translator):
    with pytest.raises(WardcastError, match="Write one of: 2, 0"):
        translator.translate_row(cohort_row({"id": "7", "status": "1", "os_days": "10"}))


def test_a_row_to_be_scored_does_not_show_its_outcome(translator):
    row = translator.extract_findings(cohort_row({"id": "7", "size": "12", "status": "2", "os_days": "10"}))
    assert row.row == {"patient": "7", "size": "12"}


@pytest.mark.parametrize(("state", "median"), [("yes", 0.2), ("", 20.0)])
def test_an_experts_percentage_is_a_probability_only_for_a_state(state, median):
    sheet = make_sheet(
        expert=["Ana"], node=["x"], state=[state], lower=["0"], q1=[""], median=["20%"], q3=[""], upper=["50%"]
    )
    [answer] = read_expert_answers(sheet)
    assert answer.quantiles == {0.25: None, 0.5: median, 0.75: None}
