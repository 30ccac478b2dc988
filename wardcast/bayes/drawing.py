"""A network, and a tornado plot, as SVG that loads nothing."""

from collections import Counter
from html import escape

from wardcast.bayes.core.network import Network
from wardcast.bayes.evidence import Evidence
from wardcast.bayes.explanation import format_percent
from wardcast.bayes.graphs.algorithms import assign_layers
from wardcast.bayes.sensitivity import Tornado

_INK, _BLUE, _AMBER, _PALE = "#1c2733", "#2b6cb0", "#b7791f", "#dbe7f3"
_WIDTH, _LINE, _GAP, _RISE = 190, 16, 24, 56
_STATES_SHOWN = 8


def _text(x: float, y: float, text: str, most: int = 200, more: str = "") -> str:
    plain = "".join(c if c.isprintable() else " " for c in text)
    short = plain if len(plain) <= most else f"{plain[: most - 1]}…"
    title = f"<title>{escape(plain)}</title>" * (short != plain)
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(short)}{title}</text>'


def _box(x: float, y: float, width: float, height: float, fill: str, more: str = "") -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{fill}" {more}/>'


def _svg(width: float, height: float, parts: list[str]) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    top = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11" fill="{_INK}">'
    return "\n".join([top, _box(0, 0, width, height, "white"), *parts, "</svg>\n"])


def _curve(x0: float, y0: float, x1: float, y1: float) -> str:
    return f"C{x0:.0f} {max(y0 + 30, y1 - 26):.0f} {x1:.0f} {y1 - 34:.0f} {x1:.0f} {y1:.0f}"


def network_svg(network: Network, evidence: Evidence | None = None, *, posteriors: bool = True) -> str:
    """Draw each node with its posterior. One that is observed has a heavy border."""
    structure, evidence = network.structure, evidence or {}
    found = network.query(structure.names, evidence) if posteriors else {name: {} for name in structure.names}
    heights = [_LINE * min(len(found[name]), _STATES_SHOWN) + 26 for name in structure.names]
    rows, corners, y = assign_layers(structure), dict[int, tuple[float, float]](), float(_GAP)
    width = max(map(len, rows)) * (_WIDTH + _GAP) + _GAP
    for row in rows:
        left = (width - len(row) * (_WIDTH + _GAP) + _GAP) / 2
        corners |= {node: (left + i * (_WIDTH + _GAP), y) for i, node in enumerate(row)}
        y += max(heights[node] for node in row) + _RISE
    parts = [
        '<marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" orient="auto">'
        '<path d="M0 0L8 4L0 8z" fill="#667788"/></marker>'
    ]
    lanes = Counter[tuple[int, float]]()
    for *parents, node in structure.families:
        for i, parent in enumerate(sorted(parents, key=corners.__getitem__), start=1):
            (x0, y0), (x1, y1) = corners[parent], corners[node]
            x0, y0, x1 = x0 + _WIDTH / 2, y0 + heights[parent], x1 + _WIDTH * i / (len(parents) + 1)
            line = f"M{x0:.0f} {y0:.0f}"
            # An arc that passed behind a node would seem to come from it, so it goes down a gap.
            for row in (row for row in rows if corners[parent][1] < corners[row[0]][1] < y1):
                gaps = [corners[row[0]][0] - _GAP / 2, *(corners[own][0] + _WIDTH + _GAP / 2 for own in row)]
                gap, top = min(gaps, key=lambda x: abs(x - (x0 + x1) / 2)), corners[row[0]][1]
                lanes[row[0], gap] += 1
                gap, bottom = (
                    gap + (0, 4, -4, 8, -8)[(lanes[row[0], gap] - 1) % 5],
                    top + max(heights[own] for own in row),
                )
                line, x0, y0 = f"{line}{_curve(x0, y0, gap, top)}V{bottom:.0f}", gap, bottom
            parts.append(
                f'<path d="{line}{_curve(x0, y0, x1, y1)}" fill="none" stroke="#667788" marker-end="url(#head)"/>'
            )
    for node, (x, top) in corners.items():
        name, seen = structure.names[node], structure.names[node] in evidence
        border = f'rx="5" stroke="{_AMBER if seen else _INK}" stroke-width="{3 if seen else 1}"'
        parts += [
            _box(x, top, _WIDTH, heights[node], "white", border),
            _text(x + 8, top + 16, name, 25, 'font-weight="bold"'),
        ]
        likeliest = sorted(found[name], key=found[name].__getitem__)[-_STATES_SHOWN:]
        for i, state in enumerate(state for state in found[name] if state in likeliest):
            line_top, share = top + 22 + i * _LINE, found[name][state]
            parts += [
                _box(x + 6, line_top, (_WIDTH - 12) * share, _LINE - 2, _PALE),
                _text(x + 8, line_top + 11, state, 18),
            ]
            parts.append(
                _text(x + _WIDTH - 8, line_top + 11, format_percent(round(share, 6)), more='text-anchor="end"')
            )
    return _svg(width, y - _RISE + _GAP, parts)


def tornado_svg(tornado: Tornado) -> str:
    middle, left, span, top = tornado.probability, 500, 340, 70
    ends = [middle, *(end for one in tornado.effects for end in (one.at_low, one.at_high))]
    low, high, bottom = min(ends), max(ends), top + 24 * len(tornado.effects)

    def place(probability: float) -> float:
        return left + span * (probability - low) / (high - low or 1)

    title = f"{tornado.target}: {middle:.4g}, as each parameter moves by {tornado.spread:.0%}"
    parts = [_text(16, 26, title, 110, 'font-size="14" font-weight="bold"')]
    for x, colour, label in ((left, _BLUE, "\u2212 parameter lowered"), (left + 170, _AMBER, "+ parameter raised")):
        parts += [_box(x, 42, 12, 12, colour), _text(x + 18, 52, label)]
    for i, one in enumerate(tornado.effects):
        y = top + 24 * i
        parts.append(_text(left - 24, y + 13, f"{one.parameter} = {one.value:.3g}", 76, 'text-anchor="end"'))
        for end, colour, sign in ((one.at_low, _BLUE, "\u2212"), (one.at_high, _AMBER, "+")):
            start, stop = sorted((place(middle), place(end)))
            parts.append(_box(start, y, stop - start, 18, colour))
            parts.append(_text(stop + 8 if end > middle else start - 8, y + 13, sign, more='text-anchor="middle"'))
    parts.append(
        f'<path d="M{place(middle):.1f} {top - 6}V{bottom}M{left} {bottom}h{span}" stroke="{_INK}" fill="none"/>'
    )
    parts += [
        _text(place(end), bottom + 16, f"{end:.4g}", more='text-anchor="middle"')
        for end in (low, (low + high) / 2, high)
    ]
    return _svg(left + span + 50, bottom + 34, parts)
