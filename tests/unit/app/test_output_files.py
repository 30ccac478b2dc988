"""An output is written whole or not at all, and never over an input."""

import numpy as np
import pytest

from wardcast.app.workflows.output_files import replace_atomically, write_csv, write_text
from wardcast.app.workflows.prediction.csv_columns import write_csv_columns
from wardcast.ingest.tables.parsing.coded_columns import CodedColumn


def test_a_failure_leaves_the_earlier_file_and_no_scratch(tmp_path):
    path = tmp_path / "risks.csv"
    path.write_text("earlier")
    with pytest.raises(OSError, match="disk"), replace_atomically(path) as scratch:
        scratch.write_text("half")
        raise OSError("The disk is full.")
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
    cohort = tmp_path / "cohort.csv"
    cohort.write_text("patients")
    link = tmp_path / "link.csv"
    link.symlink_to(cohort)
    with pytest.raises(FileExistsError, match="one of the inputs"):
        write_text(link, "risks", protected_paths=[cohort])
    assert cohort.read_text() == "patients"


def test_a_csv_file_is_private_and_holds_no_formula(tmp_path):
    path = tmp_path / "new" / "risks.csv"
    write_csv(path, ["patient", "change"], [["=1+1", -0.5]])
    assert path.read_text().splitlines() == ["patient,change", "'=1+1,-0.5"]
    assert path.stat().st_mode & 0o777 == 0o600


def test_columns_are_written_as_rows_are(tmp_path):
    random = np.random.default_rng(0)
    texts = ["", "a", "=1+1", " @x", "-2.5", "-2+3", "a,b", 'say "no"', "two\nlines", "\ttab", "é 7", "\uff1d1", "x\n"]
    cells = random.choice(texts, 9000).tolist()
    numbers = random.choice([-1, 1], 9000) * 10 ** random.uniform(-9, 18, 9000)
    numbers[:6] = np.nan, 0, 1, 1e-4, 1e16, np.inf
    columns = {"row": np.arange(9000), "=id": CodedColumn.from_cells(cells), "risk": numbers}
    write_csv_columns(tmp_path / "columns.csv", columns)
    rows = zip(range(9000), cells, [None, *numbers[1:].tolist()], strict=True)
    write_csv(tmp_path / "rows.csv", list(columns), rows)
    assert (tmp_path / "columns.csv").read_bytes() == (tmp_path / "rows.csv").read_bytes()
