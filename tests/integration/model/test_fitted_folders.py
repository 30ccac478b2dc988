"""A fitted model's folder: which edits it takes, and what it refuses to read or overwrite."""

import pytest

from tests.support.pipeline import source
from wardcast.errors import WardcastError
from wardcast.versions.fitted_folder import MODEL_FILE, PARAMETERS, read_folder, write_folder


def test_a_fitted_folder_takes_new_settings_but_not_new_cuts_or_damaged_parameters(tmp_path):
    fitted = source("icu-sepsis").fitted
    write_folder(fitted, tmp_path)
    file = tmp_path / MODEL_FILE
    text = fitted.version.model.text
    file.write_text(text.replace("label_lag: 12h", "label_lag: 24h"), encoding="utf-8")
    assert read_folder(tmp_path).version.model.intervals[0].release_delay == 30 * 3_600_000
    file.write_text(text.replace("cuts: [2, 4]", "cuts: [2, 5]"), encoding="utf-8")
    with pytest.raises(WardcastError, match="changed since"):
        read_folder(tmp_path)
    file.write_text(text, encoding="utf-8")
    (tmp_path / PARAMETERS).write_bytes(b"x")
    with pytest.raises(WardcastError, match="damaged"):
        read_folder(tmp_path)


def test_a_fit_never_overwrites_other_files(tmp_path):
    (tmp_path / MODEL_FILE).write_text("mine")
    with pytest.raises(WardcastError, match="something other than a fitted model"):
        write_folder(source("icu-sepsis").fitted, tmp_path)
