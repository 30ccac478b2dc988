"""Line charts as inline SVG. Series differ in dash and marker as well as colour."""

from collections.abc import Iterable, Sequence
from math import ceil, floor, log10
from typing import Literal, NamedTuple

from markupsafe import Markup

_STYLES = (("#1f5fa8", ""), ("#b35c00", "7 4"), ("#2d7a4d", "2 3"), ("#7b3fa0", "9 3 2 3"), ("#a8323e", "12 5"))
_LEFT, _TOP, _WIDTH, _HEIGHT = 56, 12, 360, 240


class Series(NamedTuple):
    name: str
    points: Iterable[Sequence[float]]
    kind: Literal["line", "marked", "guide", "bold"] = "line"


def _ticks(low: float, high: float) -> list[float]:
    unit = 10 ** floor(log10((high - low) / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 6)
    return [i * step for i in range(ceil(low / step - 1e-9), floor(high / step + 1e-9) + 1)]


def line_chart(
    title: str, x_label: str, y_label: str, x_range: Sequence[float], y_range: Sequence[float], series: Sequence[Series]
) -> Markup:
    (x0, x1), (y0, y1) = ((low, high if high > low else low + 1) for low, high in (x_range, y_range))

    def place(x: float, y: float) -> tuple[float, float]:
        return round(_WIDTH * (x - x0) / (x1 - x0), 1), round(_HEIGHT * (y1 - y) / (y1 - y0), 1)

    grid = [
        Markup(
            '<path d="M0 {0}h{1}" stroke="#dde3ea"/><text x="-6" y="{0}" dy="4" text-anchor="end">{2:.4g}</text>'
        ).format(place(x0, y)[1], _WIDTH, y)
        for y in _ticks(y0, y1)
    ]
    grid += [
        Markup('<text x="{}" y="{}" text-anchor="middle">{:.4g}</text>').format(place(x, y0)[0], _HEIGHT + 16, x)
        for x in _ticks(x0, x1)
    ]
    lines, legend, styles = [], [], iter(_STYLES * len(series))
    for i, one in enumerate(series):
        colour, dash = (
            ("#6b7785", "3 3") if one.kind == "guide" else ("#1c2733", "") if one.kind == "bold" else next(styles)
        )
        stroke = Markup('fill="none" stroke="{}" stroke-dasharray="{}" stroke-width="{}"').format(
            colour, dash or "none", {"guide": 1, "bold": 3}.get(one.kind, 1.75)
        )
        points = [place(x, y) for x, y in one.points]
        lines.append(Markup('<polyline points="{}" {}/>').format(" ".join(f"{x},{y}" for x, y in points), stroke))
        lines += [
            Markup('<circle cx="{}" cy="{}" r="3" fill="{}"/>').format(x, y, colour)
            for x, y in points
            if one.kind == "marked"
        ]
        x, y = i % 2 * 180, _HEIGHT + 56 + i // 2 * 17
        legend.append(
            Markup('<path d="M{} {}h26" {}/><text x="{}" y="{}" dy="4">{}</text>').format(
                x, y, stroke, x + 32, y, one.name[:24]
            )
        )
    return Markup(
        '<svg role="img" aria-label="{title}" viewBox="0 0 {across} {down}" font-size="12"><g '
        'transform="translate({left} {top})">{grid}'
        '<svg width="{width}" height="{height}">{lines}</svg><path d="M0 0v{height}h{width}" fill="none" '
        'stroke="#1c2733"/>'
        '<text x="{centre}" y="{below}" text-anchor="middle">{x_label}</text>'
        '<text transform="translate(-44 {middle}) rotate(-90)" text-anchor="middle">{y_label}</text>{legend}</g></svg>'
    ).format(
        title=title,
        across=_LEFT + _WIDTH + 20,
        down=_TOP + _HEIGHT + 56 + 17 * ceil(len(series) / 2),
        left=_LEFT,
        top=_TOP,
        grid=Markup().join(grid),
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
