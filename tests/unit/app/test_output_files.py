"""An output is written whole or not at all, and never over an input."""

import pytest

from wardcast.app.workflows.output_files import replace_atomically, write_csv, write_text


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
