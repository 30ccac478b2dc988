"""What only a whole table shows, and so is gathered before any row is read."""

from collections import defaultdict
from collections.abc import Sequence

from wardcast.ingest.tables.formats import omop
from wardcast.ingest.tables.parsing.cells import NO_WORDS, CellFormatDetector, is_blank
from wardcast.ingest.tables.parsing.dates import is_midnight, join_date_and_time, split_date_and_time
from wardcast.ingest.tables.parsing.headings import column_role, parse_heading
from wardcast.ingest.tables.rows import TableRow

_DAYS_OF_ONE_KIND = 5
"""One kind of row whose times are all midnight, on this many days, has only days even where others have times."""

RowCells = Sequence[str]


class DateOnlyDetector:
    """Finds the times that are only days, since databases write midnight where they have no time of day."""

    def __init__(self, least_days: int) -> None:
        """A table whose every time is midnight has only days, if it spans `least_days` of them."""
        self._least_days = least_days
        self._days = defaultdict[str | None, set[str]](set)
        self.kinds_with_time_of_day = set[str | None]()

    def observe(self, kind: str | None, time: str | None) -> None:
        """Note the time of one kind of row. The kind None is judged only with the whole table."""
        day, clock = split_date_and_time(time or "")
        if is_midnight(clock):
            if len(self._days[kind]) < _DAYS_OF_ONE_KIND:
                self._days[kind].add(day)
        elif clock:
            self.kinds_with_time_of_day.add(kind)

    def observe_trusting_utc(self, kind: str | None, time: str | None) -> None:
        """Like `see`, but take a time that is marked as UTC for an instant, and not a date in disguise."""
        if time and time.endswith(("Z", "+00:00")):
            self.kinds_with_time_of_day.add(kind)
        self.observe(kind, time)

    def date_only_kinds(self) -> set[str | None]:
        if not self.kinds_with_time_of_day:
            return set(self._days) if len(set().union(*self._days.values())) >= self._least_days else set()
        kinds = self._days.keys() - self.kinds_with_time_of_day - {None}
        return {kind for kind in kinds if len(self._days[kind]) >= _DAYS_OF_ONE_KIND}


class TableProfile:
    """Is shown all of a table's rows, a batch at a time, and then says how each is to be read."""

    def __init__(self, template: TableRow, header: Sequence[str], separator: str) -> None:
        self._template, self._header = template, header
        self._spelling = CellFormatDetector(separator)
        self._spelled = [i for i, heading in enumerate(header) if not _is_label(heading)]

    def observe_rows(self, rows: Sequence[RowCells]) -> None:
        self._spelling.observe({cells[i] for cells in rows for i in self._spelled})

    def finish(self) -> None:
        """Complete the template of the table's rows, once all have been seen."""
        self._template.dates = self._spelling.date_order
        self._template.decimal = self._spelling.decimal_mark

    def fill_row(self, row: TableRow, cells: RowCells) -> None:
        """Put one row's cells into `row`."""
        row.row = self._filled(cells)

    def _filled(self, cells: RowCells) -> dict[str, str]:
        pairs = zip(self._header, cells, strict=False)
        return {heading: cell for heading, cell in pairs if cell and heading and not is_blank(cell)}


class WideTableProfile(TableProfile):
    def __init__(self, template: TableRow, header: Sequence[str], separator: str) -> None:
        super().__init__(template, header, separator)
        self._saying_no = set[str]()
        self._date_column = next((i for i, heading in enumerate(header) if column_role(heading) == "date"), None)
        self._midnights = DateOnlyDetector(least_days=3)
        self._day_only_headings = set[str | None]()

    def observe_rows(self, rows: Sequence[RowCells]) -> None:
        super().observe_rows(rows)
        for heading, column in zip(self._header, zip(*rows, strict=False), strict=False):
            if heading not in self._saying_no and not NO_WORDS.isdisjoint(map(str.casefold, set(column))):
                self._saying_no.add(heading)
            if heading not in self._midnights.kinds_with_time_of_day and ":" in "".join(column):
                self._see_times(heading, column, rows)

    def _see_times(self, heading: str, column: RowCells, rows: Sequence[RowCells]) -> None:
        for cell, cells in zip(column, rows, strict=True):
            day, clock = split_date_and_time(cell)
            if not day and self._date_column is not None and column_role(heading) == "time":
                day = split_date_and_time(cells[self._date_column])[0]
            if day and clock:
                self._midnights.observe_trusting_utc(heading, f"{day} {clock}")

    def finish(self) -> None:
        super().finish()
        self._day_only_headings = self._midnights.date_only_kinds()

    def fill_row(self, row: TableRow, cells: RowCells) -> None:
        super().fill_row(row, cells)
        for heading in self._day_only_headings:
            if heading and heading in row.row:
                if day := split_date_and_time(row.row[heading])[0]:
                    row.row[heading] = day
                else:
                    del row.row[heading]
        row.blank = [heading for heading in self._header if heading and heading not in row.row]
        row.unanswered = [heading for heading in row.blank if heading in self._saying_no]


class LongTableProfile(TableProfile):
    def __init__(self, template: TableRow, header: Sequence[str], separator: str, columns: dict[str, int]) -> None:
        """`columns` gives the place of the one column that has each role. No other is read."""
        kept = [heading if i in columns.values() else "" for i, heading in enumerate(header)]
        super().__init__(template, kept, separator)
        self._spelled = [i for i, heading in enumerate(header) if not _is_label(heading)]
        self._columns = columns
        self._naming = [columns[role] for role in ("variable", "code", "loinc") if role in columns]
        self._midnights = DateOnlyDetector(least_days=3)
        self._is_day_only = False

    def observe_rows(self, rows: Sequence[RowCells]) -> None:
        super().observe_rows(rows)
        for cells in rows:
            if self._midnights.kinds_with_time_of_day:
                break
            self._midnights.observe_trusting_utc(None, self._time(cells))

    def finish(self) -> None:
        super().finish()
        self._is_day_only = bool(self._midnights.date_only_kinds())

    def fill_row(self, row: TableRow, cells: RowCells) -> None:
        super().fill_row(row, cells)
        for i in self._naming:
            # "Na" is sodium. So is "NA" in a laboratory's codes, unless another cell names the row.
            if cells[i] == "Na" or (cells[i] in ("NA", "na") and self._is_unnamed(row)):
                row.row[self._header[i]] = cells[i]
        if self._is_day_only and (time := self._time(cells)):
            headings = [self._header[self._columns[role]] for role in ("date", "time") if role in self._columns]
            row.row.pop(headings[-1], None)
            row.row[headings[0]] = split_date_and_time(time)[0]

    def _is_unnamed(self, row: TableRow) -> bool:
        return bool(row.row) and not any(self._header[i] in row.row for i in self._naming)

    def _time(self, cells: RowCells) -> str | None:
        day, time = (cells[self._columns[role]] if role in self._columns else "" for role in ("date", "time"))
        return join_date_and_time(None if is_blank(day) else day, None if is_blank(time) else time)


class OmopTableProfile(TableProfile):
    def __init__(self, template: TableRow, header: Sequence[str], separator: str) -> None:
        super().__init__(template, [parse_heading(heading)[0] for heading in header], separator)
        self._table = omop.CDM_TABLES[template.name]
        self._ids = [heading for heading in self._header if heading.endswith("_id")]
        self._concept_columns = {heading: i for i, heading in enumerate(self._header) if heading.endswith("concept_id")}
        self._midnights = DateOnlyDetector(least_days=2 if self._table.kind == "Encounter" else 1)
        self._day_only_kinds = set[str | None]()
        self._statements = defaultdict[tuple[str, str], set[str]](set)  # by person and element
        self.concept_ids = set[str]()
        self.vocabulary: dict[str, str] = {}
        """The `system|code` of the `concepts` that a concept table explains."""

    def observe_rows(self, rows: Sequence[RowCells]) -> None:
        super().observe_rows(rows)
        self.concept_ids.update(
            map(omop.normalise_key, {cells[i] for cells in rows for i in self._concept_columns.values()})
        )
        if self._table.kind == "Patient":
            for named in map(self._named, rows):
                for entry in omop.read_person_row(self._template.name, named):
                    if statement := entry.value or entry.time:
                        self._statements[named.get("person_id", ""), entry.kind].add(statement)
        elif self._table.kind != "Condition":  # where a time of midnight is always a day
            concept = self._concept_columns[f"{self._table.subject}_concept_id"]
            for cells in rows:
                if cells[concept] not in self._midnights.kinds_with_time_of_day:
                    named = self._named(cells)
                    for stem, kind in self._times(cells):
                        self._midnights.observe(kind, omop.combine_time_columns(named, stem))

    def finish(self) -> None:
        super().finish()
        self._day_only_kinds = self._midnights.date_only_kinds()

    def fill_row(self, row: TableRow, cells: RowCells) -> None:
        row.row = named = self._named(cells)
        for heading in self._concept_columns:
            if code := self.vocabulary.get(named.get(heading, "")):
                named[f"{heading}:code"] = code
        for stem, kind in self._times(cells) if self._day_only_kinds else ():
            if kind in self._day_only_kinds and (time := omop.combine_time_columns(named, stem)):
                named.pop(f"{stem}_datetime", None)
                named.pop(f"{stem}_time", None)
                named[f"{stem}_date"] = split_date_and_time(time)[0]
        if self._statements:
            person = named.get("person_id", "")
            row.contested = [own for own in omop.PERSON_ELEMENTS if len(self._statements.get((person, own), ())) > 1]

    def _named(self, cells: RowCells) -> dict[str, str]:
        named = self._filled(cells)
        for heading in self._ids:
            if heading in named and not named[heading].isdecimal():
                named[heading] = omop.normalise_key(named[heading])
        return named

    def _times(self, cells: RowCells) -> list[tuple[str, str | None]]:
        """Return the stem of each of a row's times, and the kind of time that it is judged with."""
        if self._table.kind == "Encounter":
            return [(self._table.start, None), (self._table.end, "end")]
        return [(self._table.start, cells[self._concept_columns[f"{self._table.subject}_concept_id"]])]


def _is_label(heading: str) -> bool:
    """Ids and codes, such as 995.91, say nothing of how numbers are spelled."""
    name = parse_heading(heading)[0]
    return column_role(heading) in ("patient", "code", "variable", "id") or name.endswith(("_id", "source_value"))
