"""A cohort's row as its authors headed it, to one in the model's own names. An error's message continues a sentence."""

from msgspec.structs import replace

from ingest.tables.cells import YES, is_flag, plain_code
from ingest.tables.headings import FOLLOW_UP, heading_of, role_of
from ingest.tables.lengths import ORIGIN, length_of
from ingest.tables.rows import Row
from wardcast.errors import WardcastError
from wardcast.model.spec import Happening, ModelSpec
from wardcast.model.times import HOUR, format_instant, parse_instant


class Cohort:
    """Follows the `table` section of a model file."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._table = spec, (table := spec.table)
        self._variables = {
            heading_of(h)[0]: (name, heading_of(h)[1]) for name, own in table.columns.items() for h in own
        }
        events = [one for own in table.events.values() for one in own]
        ends = [*table.follow_up, *(one.column for one in events), *(one.at for one in events if one.at), *table.only]
        self._outcomes = {heading_of(heading)[0] for heading in ends}
        self._labels = set(map(str.casefold, spec.labels))
        self._used = self._outcomes | {heading_of(heading)[0] for heading in (*table.patient, *table.visit)}

    def variable_of(self, heading: str) -> str:
        name = heading_of(heading)[0]
        return self._variables[name][0] if name in self._variables else heading

    def translated(self, row: Row, *, outcomes: bool = True) -> Row | None:
        """Return None for a row that the model passes over. Without `outcomes`, every row gives its findings alone."""
        table, spec = self._table, self._spec
        cells = {heading_of(heading)[0]: cell for heading, cell in row.row.items()}
        blank = {heading_of(heading)[0] for heading in row.blank}
        if outcomes and any(_differs(cells.get(heading_of(h)[0], own), own) for h, own in table.only.items()):
            return None
        dropped = self._used if outcomes else {*self._used, *self._labels, *FOLLOW_UP}
        new = {}
        for heading, cell in row.row.items():
            name, unit = heading_of(heading)
            if name in self._variables:
                (name, stated), heading = self._variables[name], self._variables[name][0]
                heading += f" ({unit or stated})" if unit or stated else ""
            elif name in dropped:
                continue
            values = next((own for variable, own in table.values.items() if variable.casefold() == name.casefold()), {})
            if (meant := next((value for key, value in values.items() if not _differs(cell, key)), cell)) is not None:
                new[heading] = meant
        if patient := next((cells[name] for h in table.patient if (name := heading_of(h)[0]) in cells), None):
            new = {"patient": plain_code(patient)} | {h: cell for h, cell in new.items() if role_of(h) != "patient"}
        dated = row.dated and any(
            role_of(h) in ("time", "date") and heading_of(h)[0] not in dropped for h in (*row.row, *row.blank)
        )
        if (visit := self._length(row, cells, table.visit)) is not None:
            # What is noted at a visit counts from then, and not from the start.
            happens = {name.casefold() for name, variable in spec.variables.items() if variable.is_occurrence}
            new = {
                h: _date(visit) if h.casefold() in happens and cell.casefold() in YES else cell
                for h, cell in new.items()
            }
            # The time goes first, since a variable named "start" also reads as one.
            timed = {"time": _date(visit)}
            new, dated = timed | new | {spec.episode.starts: ORIGIN} | timed, True
        elif blank & {heading_of(heading)[0] for heading in table.visit}:
            raise WardcastError(f"has no {heading_of(table.visit[0])[0]}, so its visit cannot be placed.")
        if outcomes:
            new |= self._ending(row, cells, blank)
        elif dated and {*cells, *blank}.intersection(FOLLOW_UP) and spec.episode.starts not in map(str.casefold, new):
            new[spec.episode.starts] = "yes"
        return replace(
            row, row=new, dated=dated, blank=[self.variable_of(h) for h in row.blank if heading_of(h)[0] not in dropped]
        )

    def _ending(self, row: Row, cells: dict[str, str], blank: set[str]) -> dict[str, str]:
        """A row whose outcome or follow-up is empty is followed for no time. Else it would pass for a survivor."""
        table, found = self._table, dict[str, str]()
        length, present = self._length(row, cells, table.follow_up), self._outcomes.intersection(cells)
        if length is None and present:
            length = table.followed
        events = [(name, one) for name, own in table.events.items() for one in own]
        unknown = any(heading_of(one.column)[0] in blank for _, one in events)
        if unknown or (length is None and blank & {*self._outcomes, *FOLLOW_UP}):
            return {"follow_up (hours)": "0"} | dict.fromkeys(
                [heading for heading in row.row if heading.casefold() in self._labels], "no"
            )
        for name, one in reversed(events):
            if _happened(cells.get(heading_of(one.column)[0]), one):
                if (time := self._length(row, cells, [one.at]) if one.at else length) is None:
                    raise WardcastError(f"says that {name} happened, but not when.")
                found[name] = min(found.get(name, _date(time)), _date(time))
        return found | ({} if length is None else {"follow_up (hours)": f"{length / HOUR:.9f}"})

    def _length(self, row: Row, cells: dict[str, str], headings: list[str]) -> int | None:
        for name, unit in map(heading_of, headings):
            if name in cells:
                own = next(own for plain, own in map(heading_of, row.row) if plain == name)
                return length_of(row, own or unit, cells[name], name)
        return None


def _date(length: int) -> str:
    return format_instant(parse_instant(ORIGIN) + length)


def _differs(cell: str, wanted: str) -> bool:
    return plain_code(cell).casefold() != plain_code(wanted).casefold()


def _happened(cell: str | None, event: Happening) -> bool:
    if cell is not None and event.value is None and not is_flag(cell):
        raise WardcastError(f'gives {event.column} as "{cell[:40]}", which is neither yes nor no.')
    return cell is not None and (cell.casefold() in YES if event.value is None else not _differs(cell, event.value))
