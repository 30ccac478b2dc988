"""Draws the reports' line charts as inline SVG. Series differ in dash as well as colour, so they print in grey.

Every piece is built with `Markup.format`, which escapes what it is given. Lengths are in SVG units, from the top left
corner of the plot.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle
from math import ceil, floor, log10
from typing import Literal, NamedTuple

from markupsafe import Markup

_LEFT_MARGIN = 56
_RIGHT_MARGIN = 20
_TOP_MARGIN = 12
_WIDTH = 360
_HEIGHT = 240
_LEGEND_TOP = _HEIGHT + 56
_LEGEND_COLUMN_WIDTH = 180
_LEGEND_ROW_HEIGHT = 17
_MAX_NAME_LENGTH = 24

_CHART = Markup(
    '<svg role="img" aria-label="{title}" viewBox="0 0 {full_width} {full_height}" font-size="12">'
    '<g transform="translate({left} {top})">{grid}'
    '<svg width="{width}" height="{height}">{lines}</svg>'  # which clips the lines to the plot
    '<path d="M0 0v{height}h{width}" fill="none" stroke="#1c2733"/>'
    '<text x="{centre}" y="{below}" text-anchor="middle">{x_label}</text>'
    '<text transform="translate(-44 {middle}) rotate(-90)" text-anchor="middle">{y_label}</text>{legend}</g></svg>'
)
_Y_TICK = Markup(
    '<path d="M0 {y}h{width}" stroke="#dde3ea"/><text x="-6" y="{y}" dy="4" text-anchor="end">{value:.4g}</text>'
)
_X_TICK = Markup('<text x="{x}" y="{y}" text-anchor="middle">{value:.4g}</text>')
_STROKE = Markup('fill="none" stroke="{colour}" stroke-dasharray="{dashes}" stroke-width="{width}"')
_LINE = Markup('<polyline points="{points}" {stroke}/>')
_MARKER = Markup('<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>')
_LEGEND_ENTRY = Markup('<path d="M{x} {y}h26" {stroke}/><text x="{text_x}" y="{y}" dy="4">{name}</text>')


class Series(NamedTuple):
    """One named line through (x, y) points. A "marked" one has a dot at each, and a "guide" is a faint reference."""

    name: str
    points: Iterable[Sequence[float]]
    kind: Literal["line", "marked", "guide", "bold"] = "line"


class _LineStyle(NamedTuple):
    colour: str
    dashes: str = "none"
    width: float = 1.75


_STYLES_BY_KIND = {"guide": _LineStyle("#6b7785", "3 3", width=1), "bold": _LineStyle("#1c2733", width=3)}
_ROTATING_STYLES = (
    _LineStyle("#1f5fa8"),
    _LineStyle("#b35c00", "7 4"),
    _LineStyle("#2d7a4d", "2 3"),
    _LineStyle("#7b3fa0", "9 3 2 3"),
    _LineStyle("#a8323e", "12 5"),
)


class _Axes:
    """Maps data to places in the plot."""

    def __init__(self, x_range: Sequence[float], y_range: Sequence[float]) -> None:
        self.x_low, self.x_high = _widen_if_empty(*x_range)
        self.y_low, self.y_high = _widen_if_empty(*y_range)

    def place_x(self, x: float) -> float:
        return round(_WIDTH * (x - self.x_low) / (self.x_high - self.x_low), 1)

    def place_y(self, y: float) -> float:
        return round(_HEIGHT * (self.y_high - y) / (self.y_high - self.y_low), 1)

    def draw_ticks(self) -> Iterator[Markup]:
        """Yield the labels of both axes, with a grid line for each of the y axis's."""
        for value in _choose_ticks(self.y_low, self.y_high):
            yield _Y_TICK.format(y=self.place_y(value), width=_WIDTH, value=value)
        for value in _choose_ticks(self.x_low, self.x_high):
            yield _X_TICK.format(x=self.place_x(value), y=_HEIGHT + 16, value=value)


def line_chart(
    title: str, x_label: str, y_label: str, x_range: Sequence[float], y_range: Sequence[float], series: Sequence[Series]
) -> Markup:
    """Return an SVG chart with a legend of two columns. Each range is (low, high). `title` is for screen readers."""
    axes = _Axes(x_range, y_range)
    rotating_styles = cycle(_ROTATING_STYLES)
    lines = []
    legend = []
    for index, line in enumerate(series):
        style = _STYLES_BY_KIND.get(line.kind) or next(rotating_styles)
        stroke = _STROKE.format(colour=style.colour, dashes=style.dashes, width=style.width)
        points = [(axes.place_x(x), axes.place_y(y)) for x, y in line.points]
        lines.append(_LINE.format(points=" ".join(f"{x},{y}" for x, y in points), stroke=stroke))
        if line.kind == "marked":
            lines += [_MARKER.format(x=x, y=y, colour=style.colour) for x, y in points]

        row, column = divmod(index, 2)
        x = column * _LEGEND_COLUMN_WIDTH
        y = _LEGEND_TOP + row * _LEGEND_ROW_HEIGHT
        legend.append(_LEGEND_ENTRY.format(x=x, y=y, stroke=stroke, text_x=x + 32, name=line.name[:_MAX_NAME_LENGTH]))

    return _CHART.format(
        title=title,
        full_width=_LEFT_MARGIN + _WIDTH + _RIGHT_MARGIN,
        full_height=_TOP_MARGIN + _LEGEND_TOP + _LEGEND_ROW_HEIGHT * ceil(len(series) / 2),
        left=_LEFT_MARGIN,
        top=_TOP_MARGIN,
        grid=Markup().join(axes.draw_ticks()),
        lines=Markup().join(lines),
        legend=Markup().join(legend),
        width=_WIDTH,
        height=_HEIGHT,
        centre=_WIDTH / 2,
        below=_HEIGHT + 35,
        middle=_HEIGHT / 2,
        x_label=x_label,
        y_label=y_label,
    )


def _widen_if_empty(low: float, high: float) -> tuple[float, float]:
    return low, high if high > low else low + 1


def _choose_ticks(low: float, high: float) -> list[float]:
    """Return up to seven round values in a range, spaced by 1, 2 or 5 times a power of ten."""
    power_of_ten = 10 ** floor(log10((high - low) / 5))
    spacing = next(power_of_ten * size for size in (1, 2, 5, 10) if (high - low) / (power_of_ten * size) <= 6)
    return [multiple * spacing for multiple in range(ceil(low / spacing - 1e-9), floor(high / spacing + 1e-9) + 1)]
