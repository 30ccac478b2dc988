"""How the command line reads its options and shows its values."""

import sys

import pytest

from wardcast.app.model_sources import list_model_names
from wardcast.cli.output import format_cell, print_table
from wardcast.cli.query_options import parse_evidence, parse_number
from wardcast.errors import WardcastError


def test_hard_and_soft_evidence_are_read_into_one_mapping():
    evidence = parse_evidence(["smoker = yes", "age=>=65"], ["xray=clear:20%, shadow:0.8"])
    assert evidence == {"smoker": "yes", "age": ">=65", "xray": {"clear": 0.2, "shadow": 0.8}}


@pytest.mark.parametrize(
    ("hard", "soft", "message"),
    [
        (["smoker"], [], "as NODE=STATE"),
        (["smoker=yes", "smoker=no"], [], "two states"),
        (["xray=clear"], ["xray=clear:1,shadow:2"], "both a state and soft evidence"),
        ([], ["xray=clear:likely"], "Each likelihood for xray must be a number"),
    ],
)
def test_unclear_evidence_is_refused(hard, soft, message):
    with pytest.raises(WardcastError, match=message):
        parse_evidence(hard, soft)


def test_a_number_may_be_a_percentage():
    assert parse_number("30%", "An estimate") == parse_number("0.3", "An estimate") == 0.3


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (None, "-"),
        (True, "yes"),
        (12345, "12,345"),
        (0.123456, "0.1235"),
        ((0.1, 0.25), "0.1 to 0.25"),
        ([], "none"),
        ({"stage": ["late", "early"]}, "stage: late, early"),
        ("\x1b[2J", "\ufffd[2J"),
    ],
)
def test_a_cell_is_formatted_for_people(value, shown):
    assert format_cell(value) == shown


@pytest.mark.parametrize("columns", [40, 60, 80, 100])
@pytest.mark.parametrize("outcome", ["sepsis", "deterioration"])
def test_a_table_splits_no_word_or_number_in_a_narrow_terminal(columns, outcome, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("TTY_COMPATIBLE", "0")  # no escape codes
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    headings = ["outcome", "horizon", "slices", "positives", "AUROC", "slope", "observed/expected", "Brier"]
    row = [outcome, "6h", 612_345, 2345, 0.8123, 0.9876, 1.012, 0.003456]
    print_table(headings, [row])

    shown = capsys.readouterr().out
    expected_words = " ".join([*headings, *map(format_cell, row)]).replace("/", " ").split()
    assert set(expected_words) <= set(shown.replace("/", " ").split())
    assert max(map(len, shown.splitlines())) <= columns
    is_one_line = any(line.split() == [*map(format_cell, row)] for line in shown.splitlines())
    assert is_one_line == (columns >= 80)


def test_acute_care_stands_for_four_models():
    assert list_model_names(["acute-care"]) == ["icu-sepsis", "icu-kidney", "icu-mortality", "ward-deterioration"]
    assert list_model_names(["acute-care@latest,mammography"])[3:] == ["ward-deterioration@latest", "mammography"]


def test_models_come_from_the_option_or_else_the_environment(monkeypatch):
    monkeypatch.setenv("WARDCAST_MODEL", "icu-sepsis, icu-kidney,")
    assert list_model_names(None) == ["icu-sepsis", "icu-kidney"]
    assert list_model_names(["a,b", "c"]) == ["a", "b", "c"]
    monkeypatch.delenv("WARDCAST_MODEL")
    with pytest.raises(WardcastError, match="Give --model"):
        list_model_names(None)


def test_a_comma_in_an_existing_path_does_not_split_it(tmp_path):
    path = tmp_path / "sepsis,v2.yaml"
    path.touch()
    assert list_model_names([str(path)]) == [str(path)]
