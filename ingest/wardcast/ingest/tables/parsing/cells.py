"""Numbers, codes, yes and no as people and spreadsheets spell them. An error's message continues a sentence."""

import re
from collections.abc import Iterable
from typing import Literal

from wardcast.errors import WardcastError

YES_WORDS = {"1", "1.0", "1,0", "yes", "y", "true", "t", "positive", "present"}
NO_WORDS = {"0", "0.0", "0,0", "no", "n", "false", "f", "negative", "absent"}
_SLASHED = re.compile(r"(\d\d?)[-/](\d\d?)[-/]\d\d(?:\d\d)?(?!\d)")
_DECIMAL = re.compile(
    r"[<>=+-]*(?:(?:0|\d{4,})([.,])\d+|\d*([.,])(?:\d{1,2}|\d{4,})|\d{1,3}(?:[.,]\d{3})+([.,])\d{1,2})"
)
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:([.,' ])\d{3})+(?![\d])")
_BLANKS = frozenset(
    [
        *("", "na", "n/a", "nan", "nat", "<na>", "null", "\\n", "-", "--", ".", "?", "\u2013", "\u2014"),
        *("[not available]", "[not applicable]", "[unknown]", "[not evaluated]", "[discrepancy]"),  # cBioPortal's
    ]
)
_SPREADSHEET_ERROR = re.compile(
    r"#[¡¿]?[^\W\d][\w/ .]*[!?]|#(?:n/[abd]|nv|н/д|getting_data|error)|#{3,}|err:\d{3}", re.IGNORECASE
)
"""#DIV/0!, #NAME? and #N/A in any language of Excel, a column too narrow for its number, and LibreOffice's codes."""
_EXPONENT_FORM = re.compile(r"\d(?:[.,](?P<decimals>\d+))?(?P<letter>[eE])\+(?P<exponent>\d\d)")
_ZERO = re.compile(r"[+-]?(?:0+[.,]?0*|[.,]0+)(?:e[+-]?\d+)?", re.IGNORECASE)
_SAYS_ZERO = re.compile(
    r"(?<![\d.,])0(?:[.,]0+)?(?![.,]?\d)"
    r"|^(?:zero|nil|no|none(?: seen| detected)?|neg|negative|absent|not (?:seen|detected)|undetect(?:ed|able))\W*$",
    re.IGNORECASE,
)


def is_placeholder_zero(number: str | None, text: str | None) -> bool:
    """Whether a numeric column holds 0 where the result's own text is in words."""
    return bool(number and text and _ZERO.fullmatch(number) and re.match(r"\W*[^\W\d_]", text))


def means_zero(words: str) -> bool:
    """Whether a result in words, such as "none seen", is a real zero."""
    return bool(_SAYS_ZERO.search(words))


def normalise_code(cell: str) -> str:
    """pandas writes the code 2 as 2.0 once its column has a gap."""
    return cell[:-2] if cell.endswith((".0", ",0")) and cell[:-2].removeprefix("-").isdecimal() else cell


def normalise_id(cell: str) -> str:
    """Return an id as it was before R or pandas took it for a number. Refuse one that has lost digits.

    R writes a round number in exponent form when that is shorter. A spreadsheet rounds any long one, with a capital E.

    >>> normalise_id("1e+05"), normalise_id("7.0"), normalise_id("007")
    ('100000', '7', '007')
    """
    if "+" not in cell or not (number := _EXPONENT_FORM.fullmatch(cell)):
        return normalise_code(cell)
    decimals, exponent = number["decimals"] or "", int(number["exponent"])
    is_round = number["letter"] == "e" and len(decimals) < min(5, exponent) and exponent < 15
    if not (is_round or len(decimals) == exponent):
        raise WardcastError(f'has the id "{cell}", which has been rounded. Export the column again, as text.')
    return (cell[0] + decimals).ljust(exponent + 1, "0")


def is_blank(cell: str) -> bool:
    """Whether a cell holds no value: it is empty, a word for that such as NA, or a spreadsheet's error."""
    return cell.casefold() in _BLANKS or (cell[0] in "#E" and bool(_SPREADSHEET_ERROR.fullmatch(cell)))


def is_yes_or_no(cell: str) -> bool:
    return cell.casefold() in YES_WORDS or cell.casefold() in NO_WORDS


class CellFormatDetector:
    """Gathers what a file's cells show of its habits. Where they disagree, they show nothing."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._orders: set[Literal["day_first", "month_first"]] = set()
        self._points: set[str] = set()

    def observe(self, cells: Iterable[str]) -> None:
        for cell in cells:
            if number := _DECIMAL.fullmatch(cell):
                self._points.add(number[1] or number[2] or number[3])
            elif (date := _SLASHED.match(cell)) and (int(date[1]) > 12) != (int(date[2]) > 12):
                self._orders.add("day_first" if int(date[1]) > 12 else "month_first")

    @property
    def date_order(self) -> Literal["day_first", "month_first"] | None:
        return next(iter(self._orders)) if len(self._orders) == 1 else None

    @property
    def decimal_mark(self) -> Literal[".", ",", "?"] | None:
        """Where semicolons separate and no number shows it, a point may well group thousands."""
        unknown: Literal["?"] | None = "?" if self._separator == ";" else None
        return "," if self._points == {","} else "." if self._points == {"."} else unknown


def normalise_number(cell: str, decimal: str | None) -> str:
    """Write a number with a decimal point and no grouping.

    >>> normalise_number("1.234,5", ","), normalise_number("7,351", ","), normalise_number("1,234", ".")
    ('1234.5', '7.351', '1234')
    """
    text = " ".join(cell.split()).removeprefix("'")
    if grouped := _GROUPED.search(text):
        mark, rest = grouped[1], text[grouped.end() :]
        sure = mark not in ".," or grouped[0].count(mark) > 1 or rest[:1] in (".", ",")
        if not sure and (decimal == "?" or (mark == "," and not decimal)):
            raise WardcastError(
                f'has the ambiguous number "{cell[:40]}". Write it with no grouping, or give it a fourth decimal.'
            )
        if sure or mark != (decimal or "."):
            text = text[: grouped.start()] + grouped[0].replace(mark, "") + rest
    return text.replace(",", ".")
