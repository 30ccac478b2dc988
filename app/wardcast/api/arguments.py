"""Turns the arguments of the Python interface into what the workflows take."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from datetime import timedelta
from os import PathLike, fspath
from pathlib import Path
from typing import TypeAlias, get_args

import numpy as np
import pandas as pd

from wardcast.app.notes import notify
from wardcast.errors import WardcastError, suggest_choice
from wardcast.features.layout import Layout
from wardcast.ingest.files.data_frames import FrameTable, format_heading, format_value
from wardcast.ingest.files.listing import find_files
from wardcast.ingest.files.sources import DataSource, InputFile
from wardcast.ingest.mapping.site_file import read_site, validate_text_encoding
from wardcast.ingest.tables.cohorts.columns import find_unread_columns
from wardcast.ingest.tables.parsing.headings import plain_name
from wardcast.phrases import list_first_few
from wardcast.records.times import NEVER, parse_duration
from wardcast.spec.schema import ModelSpec

FilePath = str | PathLike[str]
OneTable: TypeAlias = pd.DataFrame | FilePath
Data: TypeAlias = OneTable | Sequence[OneTable] | Mapping[str, pd.DataFrame]
"""A DataFrame or a path, a list of them, or DataFrames by the names that their files would have."""
Columns = Hashable | list[Hashable]
"""One column's label, or a list of them."""
Duration = str | timedelta
"""A length of time, such as "48h" or "5y"."""

_UNNAMED_FRAME = "DataFrame"
_MAX_COLUMNS_NAMED = 30


def to_sources(data: Data) -> list[DataSource]:
    """Return each path, and a copy of each DataFrame as a table."""
    named: list[tuple[object, object]]
    if isinstance(data, Mapping):
        named = list(data.items())
    else:
        named = [(_UNNAMED_FRAME, part) for part in (data if isinstance(data, list | tuple) else [data])]
    if not named:
        raise WardcastError("There is no data. Give a DataFrame or a path.")
    sources: list[DataSource] = []
    for name, part in named:
        if isinstance(part, pd.DataFrame):
            sources.append(FrameTable.from_frame(part, str(name)))
        elif isinstance(part, str | PathLike):
            sources.append(to_path(part))
        else:
            raise WardcastError(
                f"Data is a pandas DataFrame or a path, and not {type(part).__name__}. "
                "Use pandas.DataFrame(...) or, for one patient, frame.iloc[[0]] or pandas.DataFrame([values])."
            )
    return sources


def to_one_source(data: Data) -> DataSource:
    """Return the one table whose rows are to be scored."""
    sources = to_sources(data)
    if len(sources) > 1:
        raise WardcastError("Give one table, with a row for each patient or visit. For events, use replay.")
    return sources[0]


def to_path(path: FilePath) -> Path:
    """Return a path with any leading ~ expanded, as a shell would have done for a command."""
    return Path(path).expanduser()


def to_name(name_or_path: FilePath) -> str:
    """Return a name, a URL or a path as a command would be given it."""
    if not isinstance(name_or_path, str | PathLike):
        raise WardcastError(f"Expected a name or a path, and not {type(name_or_path).__name__}. The model comes first.")
    name = fspath(name_or_path)
    return str(to_path(name)) if name.startswith("~") else name


def to_optional_path(path: FilePath | None) -> Path | None:
    """Return what `to_path` does, or None."""
    return None if path is None else to_path(path)


def list_headings(columns: Columns) -> list[str]:
    """Return the headings that some columns have once their DataFrame is a table.

    >>> list_headings("mrn"), list_headings([3, ("lactate", "max")]), list_headings(None)
    (['mrn'], ['3', 'lactate_max'], [])
    """
    if columns is None:
        return []
    return list(map(format_heading, columns if isinstance(columns, list | tuple | pd.Index) else [columns]))


def to_assignments(value_by_name: Mapping[str, object] | None) -> dict[str, str]:
    """Return values as a command's NAME=VALUE gives them. True and False are "yes" and "no"."""
    return {
        name: ("yes" if value else "no") if isinstance(value, bool | np.bool_) else format_value(value)
        for name, value in (value_by_name or {}).items()
    }


def to_milliseconds(duration: Duration) -> int:
    """Return a length of time in ms."""
    return duration // timedelta(milliseconds=1) if isinstance(duration, timedelta) else parse_duration(duration)


def to_time_limit(first: Duration | None) -> int:
    """Return how much of each patient's period at risk to use, in ms. None is all of it."""
    return NEVER if first is None else to_milliseconds(first)


def check_count(name: str, count: object, least: int, most: int) -> None:
    """Raise unless an option is None, or a whole number within some limits."""
    if count is not None and not (isinstance(count, int | np.integer) and least <= count <= most):
        raise WardcastError(f"{name} must be a whole number from {least:,} to {most:,}.")


def check_choice(name: str, choice: str | None, literal_type: object) -> None:
    """Raise unless an option is None, or one of the values of a `Literal`."""
    choices = get_args(literal_type)
    if choice is not None and choice not in choices:
        raise WardcastError(f'{name} cannot be "{choice}". {suggest_choice(str(choice), choices)}')


def note_unread_columns(
    spec: ModelSpec,
    sources: Sequence[DataSource],
    site_file: Path | None,
    encoding: str | None,
    used_otherwise: Collection[str] = (),
) -> None:
    """Send a note of the columns that a model does not read, in each DataFrame and each file that is named."""
    layout = Layout(spec)
    site = read_site(site_file, spec)
    used_names = set(map(plain_name, used_otherwise))
    for table in find_files([source for source in sources if isinstance(source, InputFile) or source.is_file()]):
        if not isinstance(table, InputFile):
            continue
        headings = find_unread_columns(layout, site, table, encoding and validate_text_encoding(encoding))
        if unread := [heading for heading in headings if plain_name(heading) not in used_names]:
            names = list_first_few(unread, _MAX_COLUMNS_NAMED)
            notify(f"{spec.name} does not read these columns of {table.path}: {names}.")
