"""Reads the numbers, ids, blanks, yes and no in a table's cells, as people and spreadsheets spell them.

Errors here have no subject ('has the id ...'), because the caller puts "This row" or a file's name before them.
"""

import re
from collections.abc import Iterable
from itertools import filterfalse
from typing import Literal

from wardcast.errors import WardcastError

YES_WORDS = {"1", "1.0", "1,0", "yes", "y", "true", "t", "positive", "present"}
NO_WORDS = {"0", "0.0", "0,0", "no", "n", "false", "f", "negative", "absent"}

_BLANK_WORDS = frozenset(
    [
        *("", "na", "n/a", "nan", "nat", "<na>", "null", "\\n", "-", "--", ".", "?", "\u2013", "\u2014"),
        *("[not available]", "[not applicable]", "[unknown]", "[not evaluated]", "[discrepancy]"),  # cBioPortal's
    ]
)
_SPREADSHEET_ERROR = re.compile(
    r"#[¡¿]?[^\W\d][\w/ .]*[!?]|#(?:n/[abd]|nv|н/д|getting_data|error)|#{3,}|err:\d{3}", re.IGNORECASE
)
"""#DIV/0!, #NAME? and #N/A in any language of Excel, a column too narrow for its number, and LibreOffice's codes."""
_UNKNOWN_WORDS = re.compile(
    r"(\d+\W+)?\W*(unk|unknown|missing|none given|no data|no information|undetermined|indeterminate|discrepancy|pending"
    r"|not[ _](available|applicable|known|reported|recorded|stated|evaluated|specified|collected))\W*"
)

_DATE_WITH_YEAR_LAST = re.compile(r"(\d\d?)[-/](\d\d?)[-/]\d\d(?:\d\d)?(?!\d)")
_UNAMBIGUOUS_DECIMAL = re.compile(
    r"[<>=+-]*(?:"
    r"(?:0|\d{4,})([.,])\d+"  # 0,123 or 1234,567: what comes before the mark cannot be a group of thousands
    r"|\d*([.,])(?:\d{1,2}|\d{4,})"  # 1,5 or 1,2345: what comes after it cannot be one
    r"|\d{1,3}(?:[.,]\d{3})+([.,])\d{1,2}"  # 1.234,5: it follows the groups
    r")"
)
"""A number that shows which mark is its decimal mark. The one group that matches holds the mark."""
_GROUPED_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:([.,' ])\d{3})+(?![\d])")
_EXPONENT_FORM = re.compile(r"\d(?:[.,](?P<decimals>\d+))?(?P<letter>[eE])\+(?P<exponent>\d\d)")

_ZERO = re.compile(r"[+-]?(?:0+[.,]?0*|[.,]0+)(?:e[+-]?\d+)?", re.IGNORECASE)
_BEGINS_WITH_WORD = re.compile(r"\W*[^\W\d_]")
_ZERO_IN_WORDS = re.compile(
    r"(?<![\d.,])0(?:[.,]0+)?(?![.,]?\d)"
    r"|^(?:zero|nil|no|none(?: seen| detected)?|neg|negative|absent|not (?:seen|detected)|undetect(?:ed|able))\W*$",
    re.IGNORECASE,
)


def is_blank(cell: str) -> bool:
    """Return whether a cell holds no value: it is empty, a word for that such as NA, or a spreadsheet's error."""
    return cell.casefold() in _BLANK_WORDS or (cell[0] in "#E" and bool(_SPREADSHEET_ERROR.fullmatch(cell)))


def means_unknown(cell: str) -> bool:
    """Return whether a cell is blank, or holds a word that a cohort uses for a value that nobody knows.

    >>> [means_unknown(cell) for cell in ("[Not Available]", "9: Unknown", "Alive", "Dead, cause unknown")]
    [True, True, False, False]
    """
    return is_blank(cell) or bool(_UNKNOWN_WORDS.fullmatch(cell.casefold()))


def is_yes_or_no(cell: str) -> bool:
    """Return whether a cell is any spelling of yes or no, such as "Y", "false" or "1"."""
    return cell.casefold() in YES_WORDS or cell.casefold() in NO_WORDS


def says_not_tested(cell: str) -> bool:
    """Return whether a cell says no to a test, such as a culture. A negative result shows that it was done."""
    return cell.casefold() in NO_WORDS - {"negative", "absent"}


def is_placeholder_zero(number: str | None, text: str | None) -> bool:
    """Return whether a result's numeric column holds 0 while its text column holds words, such as "haemolysed".

    Some exports write that 0 only because the column needs a number, so it cannot be taken as the result.
    Whether the words themselves say zero is for `means_zero` to tell.
    """
    return bool(number and text and _ZERO.fullmatch(number) and _BEGINS_WITH_WORD.match(text))


def means_zero(words: str) -> bool:
    """Return whether a result in words, such as "none seen", is a real zero."""
    return bool(_ZERO_IN_WORDS.search(words))


def normalise_code(cell: str) -> str:
    """Return a whole number without its ".0", and any other cell as it is.

    pandas writes the code 2 as 2.0 once its column has a gap.
    """
    return cell[:-2] if cell.endswith((".0", ",0")) and cell[:-2].removeprefix("-").isdecimal() else cell


def is_same_code(cell: str, code: str) -> bool:
    """Return whether a cell holds a code, whatever its letter case, and with or without ".0"."""
    return normalise_code(cell).casefold() == normalise_code(code).casefold()


def normalise_id(cell: str) -> str:
    """Return an id as it was before R or pandas took it for a number. Refuse one that has lost digits.

    R writes a round number in exponent form when that is shorter. A spreadsheet rounds any long one, with a capital E.

    >>> normalise_id("1e+05"), normalise_id("7.0"), normalise_id("007")
    ('100000', '7', '007')
    """
    if "+" not in cell or not (number := _EXPONENT_FORM.fullmatch(cell)):
        return normalise_code(cell)
    decimals = number["decimals"] or ""
    exponent = int(number["exponent"])
    is_round_number_from_r = number["letter"] == "e" and len(decimals) < min(5, exponent) and exponent < 15
    has_every_digit = len(decimals) == exponent
    if not (is_round_number_from_r or has_every_digit):
        raise WardcastError(f'has the id "{cell}", which has been rounded. Export the column again, as text.')
    return (cell[0] + decimals).ljust(exponent + 1, "0")


def normalise_number(cell: str, decimal_mark: str | None) -> str:
    """Return a cell's number written with a decimal point and no grouping of thousands.

    `decimal_mark` is the file's, from `CellFormatDetector`. It decides a number such as 1,234 or 1.234. If it is None
    (not known), 1,234 is refused and 1.234 is a decimal. If it is "?", both are refused.

    >>> normalise_number("1.234,5", ","), normalise_number("7,351", ","), normalise_number("1,234", ".")
    ('1234.5', '7.351', '1234')
    """
    text = " ".join(cell.split()).removeprefix("'")  # a spreadsheet marks text with a leading quote
    if grouped := _GROUPED_THOUSANDS.search(text):
        mark = grouped[1]
        rest = text[grouped.end() :]
        # A decimal mark is a point or a comma, comes only once, and has no other mark after it.
        is_surely_grouping = mark not in ".," or grouped[0].count(mark) > 1 or rest[:1] in (".", ",")
        if not is_surely_grouping and (decimal_mark == "?" or (mark == "," and not decimal_mark)):
            raise WardcastError(
                f'has the ambiguous number "{cell[:40]}". Write it with no grouping, or give it a fourth decimal.'
            )
        if is_surely_grouping or mark != (decimal_mark or "."):
            text = text[: grouped.start()] + grouped[0].replace(mark, "") + rest
    return text.replace(",", ".")


class CellFormatDetector:
    """Works out a file's decimal mark and order of dates from the cells that can be read only one way.

    For example, 14/03/2025 shows that the day comes first, which then decides 03/04/2025.
    """

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._date_orders: set[Literal["day_first", "month_first"]] = set()
        self._decimal_marks: set[str] = set()

    def observe(self, cells: Iterable[str]) -> None:
        """Record the decimal mark or the order of dates that each cell shows, if it shows one."""
        for cell in filterfalse(str.isalnum, cells):  # most ids and whole numbers, which can show nothing
            if number := _UNAMBIGUOUS_DECIMAL.fullmatch(cell):
                self._decimal_marks.add(number[1] or number[2] or number[3])
            elif date := _DATE_WITH_YEAR_LAST.match(cell):
                first_must_be_day = int(date[1]) > 12
                second_must_be_day = int(date[2]) > 12
                if first_must_be_day != second_must_be_day:
                    self._date_orders.add("day_first" if first_must_be_day else "month_first")

    @property
    def date_order(self) -> Literal["day_first", "month_first"] | None:
        """The order of the file's dates, or None if no cell shows it or the cells disagree."""
        return next(iter(self._date_orders)) if len(self._date_orders) == 1 else None

    @property
    def decimal_mark(self) -> Literal[".", ",", "?"] | None:
        """The file's decimal mark, or None if no cell shows it or the cells disagree.

        In a file separated by semicolons, an unknown mark is "?" instead: such files come from places where a point
        may well group thousands, so even 1.234 is ambiguous.
        """
        if self._decimal_marks == {","}:
            return ","
        if self._decimal_marks == {"."}:
            return "."
        return "?" if self._separator == ";" else None
