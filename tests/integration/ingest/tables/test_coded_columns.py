"""A table that is read by column holds what reading it by rows gives."""

import gzip
import random

import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from wardcast.errors import WardcastError
from wardcast.ingest.files.data_frames import FrameTable
from wardcast.ingest.files.listing import find_one_table
from wardcast.ingest.tables.parsing import plain_csv

PLAIN_CELLS = ["1", "2.5", "", " ", " x ", '"q"', '" a ""b"" "', ' "c"', '5"', "é", "NA", "\t7", "age", '""']
ODD_CELLS = ['"a,b"', '"a;b"', '"a\nb"', '"a"b', '"a" ', '"', "\0", "\ufeffx", "a,b", "a;b", "\n", "\r"]


def read_both_ways(file, encoding=None):
    def by_rows():
        with file.open_table(encoding) as table:
            return table.header, list(table.rows), list(table.rows_above_header)

    def by_columns():
        table = file.read_columns(encoding)
        rows = map(list, zip(*(column.to_list() for column in table.columns), strict=True))
        rows = [table.misfits.get(place, cells) for place, cells in enumerate(rows)]
        return table.header, list(zip(table.line_numbers.tolist(), rows, strict=True)), list(table.rows_above_header)

    def attempt(read):
        try:
            return read()
        except (WardcastError, UnicodeError) as error:
            return str(error)

    return attempt(by_rows), attempt(by_columns)


def test_a_csv_file_is_the_same_whether_or_not_it_is_plain(tmp_path, monkeypatch):
    monkeypatch.setattr(plain_csv, "MIN_BYTES", 0)
    generator = random.Random(0)
    plain_count = 0
    for number in range(250):
        separator = generator.choice(",;")
        header = ["patient", "age", "size"]
        rows = [header, *([str(row), *generator.choices(PLAIN_CELLS, k=2)] for row in range(5))]
        oddities = [[], ["", "", ""], header, header[::-1], ["1"], ["1", generator.choice(ODD_CELLS), "2"]]
        if generator.random() < 0.7:
            rows.insert(generator.randrange(len(rows) + 1), generator.choices(oddities, [1, 1, 1, 1, 1, 6])[0])
        line_end = generator.choice(["\n", "\r\n", "\r"])
        text = line_end.join(map(separator.join, rows)) + generator.choice(["", line_end, 2 * line_end])
        encoding = generator.choice([None, None, "utf-16"])
        content = text.encode(encoding or generator.choice(["utf-8", "utf-8-sig", "utf-8", "utf-7"]))
        path = tmp_path / f"{number}.csv"
        path.write_bytes(gzip.compress(content) if number % 10 == 0 else content)
        file = find_one_table(path)
        by_rows, by_columns = read_both_ways(file, encoding)
        assert by_columns == by_rows, text
        if not isinstance(by_rows, str):
            with file.open_table(encoding) as table, file.stored.open(encoding) as (stream, _):
                plain_count += plain_csv.read_plain_csv(stream, table) is not None
    assert 50 < plain_count < 200


def test_a_csv_file_of_several_blocks_is_the_same(tmp_path):
    path = tmp_path / "large.csv"
    path.write_text("patient,note\n" + "".join(f"{row},{'x' * 200}{row // 7}\n" for row in range(12_000)))
    by_rows, by_columns = read_both_ways(find_one_table(path))
    assert by_columns == by_rows


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "age": [61.5, None, 61.5, float("nan"), 7.351],
            "stage": pd.Categorical(["I", None, " II", None, "I"], ["0", "I", " II"]),
            "nothing": [None] * 5,
            "seen": pd.to_datetime(["2025-03-04", None, None, "2025-03-05", None]),
        }
    )


def test_parquet_parts_are_the_same(tmp_path, frame):
    for site in "ab":
        folder = tmp_path / "cohort" / f"site={site}"
        folder.mkdir(parents=True)
        pyarrow.parquet.write_table(pyarrow.table(frame), folder / "part-0.parquet", row_group_size=2)
    frame.to_parquet(tmp_path / "one.parquet")
    for name, row_count in (("cohort", 10), ("one.parquet", 4)):
        by_rows, by_columns = read_both_ways(find_one_table(tmp_path / name))
        assert by_columns == by_rows
        assert len(by_rows[1]) == row_count


def test_a_data_frame_is_the_same_and_keeps_its_empty_rows(frame):
    by_rows, by_columns = read_both_ways(FrameTable.from_frame(frame, "frame"))
    assert by_columns == by_rows
    assert by_rows[1][1] == (1, ["", "", "", ""])
