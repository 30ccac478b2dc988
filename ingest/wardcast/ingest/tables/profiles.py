"""A table's profile: what only the whole file can show about how to read its rows.

Examples are whether 03/04/2025 is in March, whether 1,234 has a decimal comma, and whether 00:00 is a real time or only
a date. `row_events` shows a profile every row in a first pass, and has it fill in each row's event in a second. There
is one class for each layout: wide, long and OMOP.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from wardcast.ingest.tables.formats import omop
from wardcast.ingest.tables.parsing.cells import NO_WORDS, CellFormatDetector, is_blank
from wardcast.ingest.tables.parsing.coded_columns import CodedTable
from wardcast.ingest.tables.parsing.dates import is_midnight, join_date_and_time, split_date_and_time
from wardcast.ingest.tables.parsing.headings import column_role, plain_name
from wardcast.ingest.tables.rows import TableRow

PROFILE_BATCH_ROWS = 1000
_MIN_DAYS_FOR_ONE_GROUP = 5
"""A column or concept with only midnights, on this many days, is date-only even where others have times of day."""
MIN_DAYS_FOR_WHOLE_TABLE = 3
"""A long or wide table whose times are all midnight, on this many days, is date-only."""

RowCells = Sequence[str]
"""A row's cells, in the order of the headings."""


class DateOnlyDetector:
    """Finds the times that are really only dates, since databases write midnight where they have no time of day.

    Times are judged in groups, such as one column or one OMOP concept. A group is date-only if all its times are
    midnight, on too many days for that to be chance. The group None is date-only only if the whole table is.
    """

    def __init__(self, min_days: int) -> None:
        """`min_days` is how many different days a table of nothing but midnights needs, to be date-only."""
        self._min_days = min_days
        self._midnight_days = defaultdict[str | None, set[str]](set)
        self.groups_with_time_of_day = set[str | None]()

    def observe(self, group: str | None, time: str | None) -> None:
        """Record whether one of a group's times is midnight. A bare date shows nothing."""
        day, time_of_day = split_date_and_time(time or "")
        if is_midnight(time_of_day):
            if len(self._midnight_days[group]) < _MIN_DAYS_FOR_ONE_GROUP:
                self._midnight_days[group].add(day)
        elif time_of_day:
            self.groups_with_time_of_day.add(group)

    def observe_trusting_utc(self, group: str | None, time: str | None) -> None:
        """Record a time as `observe` does, but take one that is marked as UTC for a real time, even at midnight."""
        if time and time.endswith(("Z", "+00:00")):
            self.groups_with_time_of_day.add(group)
        self.observe(group, time)

    def date_only_groups(self) -> set[str | None]:
        """Return the groups whose midnights should be read as bare dates."""
        if not self.groups_with_time_of_day:
            all_days = set[str]().union(*self._midnight_days.values())
            return set(self._midnight_days) if len(all_days) >= self._min_days else set()
        always_midnight = self._midnight_days.keys() - self.groups_with_time_of_day - {None}
        return {group for group in always_midnight if len(self._midnight_days[group]) >= _MIN_DAYS_FOR_ONE_GROUP}


class TableProfile:
    """What the profiles of all layouts share: the file's decimal mark and its order of dates.

    Call `observe_rows` until all rows have been seen, then `finish`, then `fill_row` for each row.
    """

    def __init__(self, template: TableRow, header: Sequence[str], separator: str) -> None:
        self._template = template  # a row with no cells, which holds the settings that all the file's rows share
        self._header = header
        self._cell_format = CellFormatDetector(separator)
        self._format_columns = _find_format_columns(header)

    def observe_rows(self, rows: Sequence[RowCells]) -> None:
        """Learn from a batch of rows, each of which has a cell for every heading."""
        self._cell_format.observe({cells[index] for cells in rows for index in self._format_columns})

    def finish(self) -> None:
        """Write the file's order of dates and decimal mark into the template that its rows share."""
        self._template.dates = self._cell_format.date_order
        self._template.decimal = self._cell_format.decimal_mark

    def fill_row(self, row: TableRow, cells: RowCells) -> None:
        """Put one row's cells into `row`, in place of those of the row before."""
        row.row = _filled_cells(self._header, cells)


class WideTableProfile(TableProfile):
    """The profile of a table with a column for each variable.

    It finds the columns of dates, and those that say "no" somewhere. In such a column an empty cell means unknown.
    """

    def __init__(self, template: TableRow, header: Sequence[str], separator: str) -> None:
        super().__init__(template, header, separator)
        self._headings_with_a_no = set[str]()
        self._date_column = next((i for i, heading in enumerate(header) if column_role(heading) == "date"), None)
        self._midnights = DateOnlyDetector(MIN_DAYS_FOR_WHOLE_TABLE)
        self._date_only_headings = set[str | None]()

    def observe_rows(self, rows: Sequence[RowCells]) -> None:
        """Also look in each column for a "no", and for a time of day."""
        super().observe_rows(rows)
        for index, column in enumerate(islice(zip(*rows, strict=False), len(self._header))):
            if columns := self._observe_column(index, set(column)):
                self._observe_times(index, ([cells[place] for place in columns] for cells in rows))

    def observe_columns(self, table: CodedTable) -> None:
        """Learn what `observe_rows` would from all of a table's rows."""
        self._cell_format.observe(set[str]().union(*(table.columns[index].cells for index in self._format_columns)))
        for index, column in enumerate(table.columns):
            if columns := self._observe_column(index, column.cells):
                combinations, _ = table.list_combinations(columns)
                self._observe_times(index, combinations)

    def _observe_column(self, index: int, cells: Collection[str]) -> list[int]:
        """Look for a "no". If a column's times must be looked at too, return it and any that holds their dates."""
        heading = self._header[index]
        if heading not in self._headings_with_a_no and not NO_WORDS.isdisjoint(map(str.casefold, cells)):
            self._headings_with_a_no.add(heading)
        if heading in self._midnights.groups_with_time_of_day or ":" not in "".join(cells):
            return []
        if self._date_column is not None and column_role(heading) == "time":
            return [index, self._date_column]
        return [index]

    def _observe_times(self, index: int, times_and_dates: Iterable[Sequence[str]]) -> None:
        heading = self._header[index]
        for cell, *date_cells in times_and_dates:
            if heading in self._midnights.groups_with_time_of_day:
                return
            day, time_of_day = split_date_and_time(cell)
            if not day and date_cells:
                day = split_date_and_time(date_cells[0])[0]
            if day and time_of_day:
                self._midnights.observe_trusting_utc(heading, f"{day} {time_of_day}")

    def finish(self) -> None:
        """Also decide which columns hold only dates."""
        super().finish()
        self._date_only_headings = self._midnights.date_only_groups()

    def fill_row(self, row: TableRow, cells: RowCells) -> None:
        """Also drop the midnights from columns of dates, and list the row's empty cells as `blank` and `unanswered`."""
        self.fill_part(row, self._header, cells)

    def fill_part(self, row: TableRow, headings: Sequence[str], cells: RowCells) -> None:
        """Do what `fill_row` does, as if the table had only some of its columns."""
        row.row = _filled_cells(headings, cells)
        for heading in self._date_only_headings:
            if heading and heading in row.row:
                if day := split_date_and_time(row.row[heading])[0]:
                    row.row[heading] = day
                else:  # a column of times beside one of dates
                    del row.row[heading]
        row.blank = [heading for heading in headings if heading and heading not in row.row]
        row.unanswered = [heading for heading in row.blank if heading in self._headings_with_a_no]


class LongTableProfile(TableProfile):
    """The profile of a table with a row for each measurement. It finds whether the table's times are only dates."""

    def __init__(
        self, template: TableRow, header: Sequence[str], separator: str, index_by_role: dict[str, int]
    ) -> None:
        """`index_by_role` gives the one column that is read for each role. The others are left out of the events."""
        read_headings = [heading if index in index_by_role.values() else "" for index, heading in enumerate(header)]
        super().__init__(template, read_headings, separator)
        self._format_columns = _find_format_columns(header)  # judged by their real headings
        self._index_by_role = index_by_role
        self._name_columns = [index_by_role[role] for role in ("variable", "code", "loinc") if role in index_by_role]
        self._time_headings = [header[index_by_role[role]] for role in ("date", "time") if role in index_by_role]
        self._midnights = DateOnlyDetector(MIN_DAYS_FOR_WHOLE_TABLE)
        self._is_date_only = False

    def observe_rows(self, rows: Sequence[RowCells]) -> None:
        """Also look at each row's time, until one has a real time of day."""
        super().observe_rows(rows)
        for cells in rows:
            if self._midnights.groups_with_time_of_day:
                break
            self._midnights.observe_trusting_utc(None, self._time_of(cells))

    def finish(self) -> None:
        """Also decide whether the table's times are only dates."""
        super().finish()
        self._is_date_only = bool(self._midnights.date_only_groups())

    def fill_row(self, row: TableRow, cells: RowCells) -> None:
        """Also keep a test named "Na", which elsewhere is a blank, and drop the midnight in a table of dates."""
        super().fill_row(row, cells)
        for index in self._name_columns:
            # "Na" is sodium. So is "NA" in a laboratory's codes, unless another cell names the test.
            if cells[index] == "Na" or (cells[index] in ("NA", "na") and self._names_no_test(row)):
                row.row[self._header[index]] = cells[index]
        if self._is_date_only and (time := self._time_of(cells)):
            # The table has a date column, a time column, or both. Only the first is kept, holding the day.
            row.row.pop(self._time_headings[-1], None)
            row.row[self._time_headings[0]] = split_date_and_time(time)[0]

    def _names_no_test(self, row: TableRow) -> bool:
        """Return whether a row has values, but no label or code."""
        return bool(row.row) and not any(self._header[index] in row.row for index in self._name_columns)

    def _time_of(self, cells: RowCells) -> str | None:
        """Return a row's date and time columns as one cell."""
        indexes = self._index_by_role
        date = cells[indexes["date"]] if "date" in indexes else ""
        time = cells[indexes["time"]] if "time" in indexes else ""
        return join_date_and_time(None if is_blank(date) else date, None if is_blank(time) else time)


class OmopTableProfile(TableProfile):
    """The profile of an OMOP CDM table.

    It finds the concepts that the table uses, the times that are only dates, and the persons whose rows disagree.
    """

    def __init__(self, template: TableRow, header: Sequence[str], separator: str) -> None:
        header = [plain_name(heading) for heading in header]
        super().__init__(template, header, separator)
        self._table = omop.CDM_TABLES[template.name]
        self._id_headings = [heading for heading in header if heading.endswith("_id")]
        self._concept_columns = {heading: i for i, heading in enumerate(header) if heading.endswith("concept_id")}
        self._main_concept_heading = f"{self._table.concept_prefix}_concept_id"
        self._midnights = DateOnlyDetector(min_days=2 if self._table.resource_type == "Encounter" else 1)
        self._date_only_groups = set[str | None]()
        self._values_by_person_and_element = defaultdict[tuple[str, str], set[str]](set)
        self.concept_ids = set[str]()
        self.vocabulary: dict[str, omop.VocabularyEntry] = {}
        """The entry of each of `concept_ids` that a concept table lists. The caller sets it between passes."""

    def observe_rows(self, rows: Sequence[RowCells]) -> None:
        """Also gather the concept ids, and either what is said of each person or which times are midnight."""
        super().observe_rows(rows)
        concept_cells = {cells[index] for cells in rows for index in self._concept_columns.values()}
        self.concept_ids.update(map(omop.normalise_key, concept_cells))
        if self._table.resource_type == "Patient":
            self._observe_persons(rows)
        elif self._table.resource_type != "Condition":  # a condition's midnight is always read as a date
            self._observe_times(rows)

    def _observe_persons(self, rows: Sequence[RowCells]) -> None:
        for cells_by_heading in map(self._cells_by_heading, rows):
            person_id = cells_by_heading.get("person_id", "")
            for entry in omop.read_person_row(self._template.name, cells_by_heading):
                if value := entry.value or entry.time:
                    self._values_by_person_and_element[person_id, entry.kind].add(value)

    def _observe_times(self, rows: Sequence[RowCells]) -> None:
        concept_index = self._concept_columns[self._main_concept_heading]
        for cells in rows:
            if cells[concept_index] not in self._midnights.groups_with_time_of_day:
                cells_by_heading = self._cells_by_heading(cells)
                for prefix, group in self._time_prefixes_and_groups(cells):
                    self._midnights.observe(group, omop.combine_time_columns(cells_by_heading, prefix))

    def finish(self) -> None:
        """Also decide which times are only dates."""
        super().finish()
        self._date_only_groups = self._midnights.date_only_groups()

    def fill_row(self, row: TableRow, cells: RowCells) -> None:
        """Put one row's cells into `row`, with its concepts' codes added and the midnights of its dates dropped.

        The code of the concept in a column X goes under the made-up heading "X:code". The main concept's name,
        by which a drug that no set lists is known, goes under "X:name".
        """
        cells_by_heading = self._cells_by_heading(cells)
        for heading in self._concept_columns:
            if entry := self.vocabulary.get(cells_by_heading.get(heading, "")):
                cells_by_heading[f"{heading}:code"] = entry.code
                if entry.name and heading == self._main_concept_heading:
                    cells_by_heading[f"{heading}:name"] = entry.name
        if self._date_only_groups:
            for prefix, group in self._time_prefixes_and_groups(cells):
                if group in self._date_only_groups and (time := omop.combine_time_columns(cells_by_heading, prefix)):
                    cells_by_heading.pop(f"{prefix}_datetime", None)
                    cells_by_heading.pop(f"{prefix}_time", None)
                    cells_by_heading[f"{prefix}_date"] = split_date_and_time(time)[0]
        row.row = cells_by_heading
        if values := self._values_by_person_and_element:
            person_id = cells_by_heading.get("person_id", "")
            row.contested = [
                element for element in omop.PERSON_ELEMENTS if len(values.get((person_id, element), ())) > 1
            ]

    def _cells_by_heading(self, cells: RowCells) -> dict[str, str]:
        """Return the cells that hold a value, with ids such as "7.0" restored to "7"."""
        filled = _filled_cells(self._header, cells)
        for heading in self._id_headings:
            if heading in filled and not filled[heading].isdecimal():
                filled[heading] = omop.normalise_key(filled[heading])
        return filled

    def _time_prefixes_and_groups(self, cells: RowCells) -> list[tuple[str, str | None]]:
        """Return, for each of a row's times, the prefix of its columns and its group in the `DateOnlyDetector`."""
        if self._table.resource_type == "Encounter":
            return [(self._table.start_prefix, None), (self._table.end_prefix, "end")]
        concept_id = cells[self._concept_columns[self._main_concept_heading]]
        return [(self._table.start_prefix, concept_id)]


def _filled_cells(headings: Sequence[str], cells: RowCells) -> dict[str, str]:
    """Return the cells that hold a value, by heading."""
    pairs = zip(headings, cells, strict=False)
    return {heading: cell for heading, cell in pairs if cell and heading and not is_blank(cell)}


def _find_format_columns(header: Sequence[str]) -> list[int]:
    """Return the indexes of the columns that show how numbers are spelled. Ids and codes, such as 995.91, do not."""
    return [index for index, heading in enumerate(header) if not _holds_ids_or_codes(heading)]


def _holds_ids_or_codes(heading: str) -> bool:
    if column_role(heading) in ("patient", "code", "variable", "id"):
        return True
    return plain_name(heading).endswith(("_id", "source_value"))
