"""Turns the columns of a classifier's table into numbers: a measurement, a category's index, or NaN for no value.

Unlike the reader of a cohort's table, it goes by a column's type and never by its heading, so that scikit-learn's
conventions hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints
from wardcast.errors import WardcastError
from wardcast.ingest.files.data_frames import format_values
from wardcast.ingest.tables.parsing.cells import is_blank
from wardcast.ingest.tables.sheets.discretisation import MAX_CATEGORIES, MAX_NUMERIC_CODES, MAX_TYPOS
from wardcast.phrases import phrase_count

_NUMBER_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class ColumnCoding:
    """How one column is read.

    Attributes:
        name: Its heading or position, for messages.
        categories: The text of each category, or None if it holds numbers.
        is_ordered: Whether its values have an order, as numbers and an ordered categorical's do.
        pools_rare: Whether it had too many categories to list, so that one more stands for all the others.
        is_left_out: Whether all its values are taken as missing, so that it has no effect.

    """

    name: str
    categories: tuple[str, ...] | None = None
    is_ordered: bool = True
    pools_rare: bool = False
    is_left_out: bool = False

    @classmethod
    def from_column(cls, name: str, column: pd.Series, sample_weights: Floats) -> Self:
        """Decide how to read a column, from its values in the training rows."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            if column.cat.ordered:
                return cls(name, tuple(format_values(pd.Series(column.cat.categories))))
        elif _is_typed_as_numbers(column) or _is_numbers_as_text(name, column):
            return cls(name)
        places, texts = _factorise(column)
        weight_by_text = pd.Series(np.bincount(places, sample_weights), texts).drop("", errors="ignore").sort_index()
        commonest = weight_by_text.sort_values(ascending=False, kind="stable").index[:MAX_CATEGORIES]
        return cls(name, tuple(sorted(commonest)), is_ordered=False, pools_rare=len(weight_by_text) > MAX_CATEGORIES)

    @property
    def category_count(self) -> int:
        """How many indexes `encode` can give, or 0 for numbers."""
        return len(self.categories or ()) + self.pools_rare

    def encode(self, column: pd.Series) -> tuple[Floats, int]:
        """Return the column's values, and how many of them are NaN because their category is new."""
        if self.is_left_out:
            return np.full(len(column), np.nan), 0
        if self.categories is None:
            return self._read_numbers(column), 0
        places, texts = _factorise(column)
        index_by_text = {text: index for index, text in enumerate(self.categories)} | {"": np.nan}
        other_index = len(self.categories) if self.pools_rare else np.nan
        values = np.array([index_by_text.get(text, other_index) for text in texts], np.float64)
        is_new = np.isnan(values) & (texts != "")
        return values[places], int(is_new[places].sum())

    def _read_numbers(self, column: pd.Series) -> Floats:
        """Return a column as floats. Dates and lengths of time are in days."""
        if column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
        if column.dtype.kind == "m":
            column = column / _DAY
        if _is_typed_as_numbers(column):
            values: Floats = column.to_numpy(np.float64, na_value=np.nan)
        else:
            values, words = _parse_numbers(column)
            if words:
                raise WardcastError(f'The column {self.name} held numbers in training, and now has "{words[0][:40]}".')
        if np.isinf(values).any():
            raise WardcastError(f"The column {self.name} has an infinity. Make it a number, or NaN if it is unknown.")
        return values


def encode_table(codings: Sequence[ColumnCoding], table: pd.DataFrame) -> tuple[Floats, list[str]]:
    """Return a table's values as row x column, and a note for each column that has a new category."""
    values = np.empty(table.shape)
    notes = []
    for position, coding in enumerate(codings):
        values[:, position], new_count = coding.encode(table.iloc[:, position])
        if new_count:
            new_rows = phrase_count(new_count, "row")
            notes.append(f"In {new_rows}, {coding.name} has a category that is new. It is taken as missing.")
    return values, notes


def _factorise(column: pd.Series) -> tuple[Ints, NDArray[np.object_]]:
    """Return each cell's place among the column's distinct texts, and those texts. A missing value's is empty."""
    places, texts = pd.factorize(np.array(format_values(column), object))
    return places, texts


def _is_typed_as_numbers(column: pd.Series) -> bool:
    if column.dtype.kind == "c":
        raise WardcastError("Complex data not supported")  # in scikit-learn's words
    return column.dtype.kind in "biufmM" or pd.api.types.infer_dtype(column) in _NUMBER_TYPES


def _is_numbers_as_text(name: str, column: pd.Series) -> bool:
    """Return whether a column of text holds measurements, as one does that was read with "?" for its gaps."""
    values, words = _parse_numbers(column)
    if len(np.unique(values[~np.isnan(values)])) <= MAX_NUMERIC_CODES or len(words) > MAX_TYPOS:
        return False
    if words:
        raise WardcastError(
            f'The column {name} has "{words[0][:40]}" among numbers. Make it a number or missing, or give the column '
            'the dtype "category" if it holds codes.'
        )
    return True


def _parse_numbers(column: pd.Series) -> tuple[Floats, list[str]]:
    """Return the number in each cell or else NaN, and the distinct cells that are neither numbers nor blank."""
    places, texts = _factorise(column)
    numbers = pd.to_numeric(texts, errors="coerce").astype(np.float64)
    return numbers[places], [text for text in texts[np.isnan(numbers)] if not is_blank(text)]
