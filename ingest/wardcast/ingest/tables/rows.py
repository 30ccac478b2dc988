"""A table's row as an event, which carries what the rest of its file showed."""

from typing import Literal

import msgspec

ROW_EVENT_PREFIX = b'{"row":'


class TableRow(msgspec.Struct, omit_defaults=True):
    row: dict[str, str]  # the cells that are filled, by heading
    layout: Literal["long", "wide", "omop"] = "long"
    name: str = ""  # stands for the patient in a table that names none, and is the table's in OMOP
    by_id: bool = False  # whether the column headed "id" names the patient, there being no other
    dated: bool = True  # whether the table has a column of times
    has_units: bool = True
    dates: Literal["day_first", "month_first"] | None = None
    decimal: Literal[".", ",", "?"] | None = None  # "?" where a point may well group thousands
    blank: list[str] = []  # in a wide table, the headings of the cells that are empty
    unanswered: list[str] = []  # those of `blank` whose column says "no" somewhere, so that an empty cell is not a no
    short: bool = False  # whether it has fewer cells than there are headings
    has_status: bool = False  # whether a long table has a column of statuses, so that one row may correct another
    contested: list[str] = []  # in OMOP, the elements of Patient that another row for this person gives differently


encode_row = msgspec.json.Encoder().encode
decode_row = msgspec.json.Decoder(TableRow).decode
