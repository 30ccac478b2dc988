"""Draws a network, or a tornado plot, as self-contained SVG. Lengths are in pixels, and y runs downwards."""

from collections import Counter
from html import escape

from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.evidence import Evidence
from wardcast.bayes.explanation import format_percent
from wardcast.bayes.graphs.algorithms import assign_layers
from wardcast.bayes.sensitivity import Tornado

_INK = "#1c2733"
_GREY = "#667788"
_BLUE = "#2b6cb0"
_AMBER = "#b7791f"
_PALE_BLUE = "#dbe7f3"
_MINUS = "\u2212"
_ALIGN_RIGHT = 'text-anchor="end"'
_ALIGN_CENTRE = 'text-anchor="middle"'

_NODE_WIDTH = 190
_NODE_TITLE_HEIGHT = 26
_STATE_HEIGHT = 16
_NODE_GAP = 24
_LAYER_GAP = 56
_MAX_STATES_SHOWN = 8
_LANE_OFFSETS = (0, 4, -4, 8, -8)  # keep apart the arcs that share a gap between two nodes
_ARROWHEAD = (
    '<marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" orient="auto">'
    f'<path d="M0 0L8 4L0 8z" fill="{_GREY}"/></marker>'
)

_PLOT_LEFT = 500
_PLOT_TOP = 70
_PLOT_WIDTH = 340
_BAR_SPACING = 24
_BAR_HEIGHT = 18


def network_svg(network: Network, evidence: Evidence | None = None, *, posteriors: bool = True) -> str:
    """Return a picture of a network, with a bar for each state's posterior. An observed node has a heavy border."""
    structure = network.structure
    evidence = evidence or {}
    shown = network.query(structure.names, evidence) if posteriors else {name: {} for name in structure.names}
    heights = [
        _STATE_HEIGHT * min(len(shown[name]), _MAX_STATES_SHOWN) + _NODE_TITLE_HEIGHT for name in structure.names
    ]
    layout = _NetworkLayout(structure, heights)
    elements = [_ARROWHEAD]
    for *parents, child in structure.families:
        # The arcs end at even steps along the child's top edge, in the order of their parents.
        for position, parent in enumerate(sorted(parents, key=layout.corners.__getitem__), start=1):
            path = layout.route_arc(parent, child, end_offset=_NODE_WIDTH * position / (len(parents) + 1))
            elements.append(f'<path d="{path}" fill="none" stroke="{_GREY}" marker-end="url(#head)"/>')
    for node, (left, top) in layout.corners.items():
        name = structure.names[node]
        elements += _draw_node(name, shown[name], left, top, heights[node], is_observed=name in evidence)
    return _svg(layout.width, layout.height, elements)


class _NetworkLayout:
    """Places the nodes in centred layers, and routes arcs between them."""

    def __init__(self, structure: Structure, node_heights: list[int]) -> None:
        self._node_heights = node_heights
        self._layers = assign_layers(structure)
        self._layer_numbers = {node: number for number, layer in enumerate(self._layers) for node in layer}
        self._arcs_in_gap = Counter[tuple[float, float]]()
        self.corners: dict[int, tuple[float, float]] = {}  # each node's left and top
        pitch = _NODE_WIDTH + _NODE_GAP
        self.width = max(map(len, self._layers)) * pitch + _NODE_GAP
        top = float(_NODE_GAP)
        for layer in self._layers:
            left = (self.width - len(layer) * pitch + _NODE_GAP) / 2
            self.corners |= {node: (left + column * pitch, top) for column, node in enumerate(layer)}
            top += self._layer_height(layer) + _LAYER_GAP
        self.height = top - _LAYER_GAP + _NODE_GAP

    def route_arc(self, parent: int, child: int, end_offset: float) -> str:
        """Return the SVG path from the bottom of the parent to the top of the child, `end_offset` from its left.

        An arc that passed behind a node would seem to come from it, so it crosses each layer through a gap.
        """
        parent_left, parent_top = self.corners[parent]
        child_left, end_y = self.corners[child]
        end_x = child_left + end_offset
        x = parent_left + _NODE_WIDTH / 2
        y = parent_top + self._node_heights[parent]
        path = f"M{x:.0f} {y:.0f}"
        for layer in self._layers[self._layer_numbers[parent] + 1 : self._layer_numbers[child]]:
            _, layer_top = self.corners[layer[0]]
            lane_x = self._take_lane(layer, near_x=(x + end_x) / 2)
            layer_bottom = layer_top + self._layer_height(layer)
            path += f"{_curve(x, y, lane_x, layer_top)}V{layer_bottom:.0f}"
            x = lane_x
            y = layer_bottom
        return path + _curve(x, y, end_x, end_y)

    def _take_lane(self, layer: list[int], near_x: float) -> float:
        """Return the x at which an arc is to cross a layer: the next lane of the nearest gap."""
        layer_left, layer_top = self.corners[layer[0]]
        gaps = [layer_left - _NODE_GAP / 2]
        for node in layer:
            left, _ = self.corners[node]
            gaps.append(left + _NODE_WIDTH + _NODE_GAP / 2)
        gap_x = min(gaps, key=lambda x: abs(x - near_x))
        lane = self._arcs_in_gap[gap_x, layer_top] % len(_LANE_OFFSETS)
        self._arcs_in_gap[gap_x, layer_top] += 1
        return gap_x + _LANE_OFFSETS[lane]

    def _layer_height(self, layer: list[int]) -> int:
        return max(self._node_heights[node] for node in layer)


def _draw_node(
    name: str, posterior: dict[str, float], left: float, top: float, height: float, *, is_observed: bool
) -> list[str]:
    """Return the elements of a node's box: its name, and a bar for each of its likeliest states, in their order."""
    border = f'rx="5" stroke="{_AMBER if is_observed else _INK}" stroke-width="{3 if is_observed else 1}"'
    elements = [
        _rectangle(left, top, _NODE_WIDTH, height, "white", border),
        _text(left + 8, top + 16, name, max_length=25, attributes='font-weight="bold"'),
    ]
    likeliest = sorted(posterior, key=posterior.__getitem__)[-_MAX_STATES_SHOWN:]
    for line, state in enumerate(state for state in posterior if state in likeliest):
        line_top = top + 22 + line * _STATE_HEIGHT
        percentage = format_percent(round(posterior[state], 6))
        elements += [
            _rectangle(left + 6, line_top, (_NODE_WIDTH - 12) * posterior[state], _STATE_HEIGHT - 2, _PALE_BLUE),
            _text(left + 8, line_top + 11, state, max_length=18),
            _text(left + _NODE_WIDTH - 8, line_top + 11, percentage, attributes=_ALIGN_RIGHT),
        ]
    return elements


def tornado_svg(tornado: Tornado) -> str:
    """Return a tornado plot: for each parameter, bars from the posterior to its values with that lowered and raised."""
    probability = tornado.probability
    ends = [probability, *(end for effect in tornado.effects for end in (effect.at_low, effect.at_high))]
    axis_low = min(ends)
    axis_high = max(ends)
    bottom = _PLOT_TOP + _BAR_SPACING * len(tornado.effects)

    def x_of(value: float) -> float:
        return _PLOT_LEFT + _PLOT_WIDTH * (value - axis_low) / (axis_high - axis_low or 1)

    title = f"{tornado.target}: {probability:.4g}, as each parameter moves by {tornado.spread:.0%}"
    elements = [_text(16, 26, title, max_length=110, attributes='font-size="14" font-weight="bold"')]
    legend = ((_PLOT_LEFT, _BLUE, f"{_MINUS} parameter lowered"), (_PLOT_LEFT + 170, _AMBER, "+ parameter raised"))
    for x, colour, label in legend:
        elements += [_rectangle(x, 42, 12, 12, colour), _text(x + 18, 52, label)]

    for row, effect in enumerate(tornado.effects):
        top = _PLOT_TOP + _BAR_SPACING * row
        label = f"{effect.parameter} = {effect.value:.3g}"
        elements.append(_text(_PLOT_LEFT - 24, top + 13, label, max_length=76, attributes=_ALIGN_RIGHT))
        for end, colour, sign in ((effect.at_low, _BLUE, _MINUS), (effect.at_high, _AMBER, "+")):
            left, right = sorted((x_of(probability), x_of(end)))
            sign_x = right + 8 if end > probability else left - 8
            elements.append(_rectangle(left, top, right - left, _BAR_HEIGHT, colour))
            elements.append(_text(sign_x, top + 13, sign, attributes=_ALIGN_CENTRE))

    axes = f"M{x_of(probability):.1f} {_PLOT_TOP - 6}V{bottom}M{_PLOT_LEFT} {bottom}h{_PLOT_WIDTH}"
    elements.append(f'<path d="{axes}" stroke="{_INK}" fill="none"/>')
    for tick in (axis_low, (axis_low + axis_high) / 2, axis_high):
        elements.append(_text(x_of(tick), bottom + 16, f"{tick:.4g}", attributes=_ALIGN_CENTRE))
    return _svg(_PLOT_LEFT + _PLOT_WIDTH + 50, bottom + 34, elements)


def _text(x: float, y: float, text: str, max_length: int = 200, attributes: str = "") -> str:
    """Return a text element, escaped. Text that is too long is cut short, and shown whole in a tooltip."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    if len(printable) <= max_length:
        content = escape(printable)
    else:
        content = f"{escape(printable[: max_length - 1])}…<title>{escape(printable)}</title>"
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{content}</text>'


def _rectangle(x: float, y: float, width: float, height: float, fill: str, attributes: str = "") -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{fill}" {attributes}/>'


def _curve(start_x: float, start_y: float, end_x: float, end_y: float) -> str:
    """Return a path's cubic segment that leaves its start, and reaches its end, heading straight down."""
    return f"C{start_x:.0f} {max(start_y + 30, end_y - 26):.0f} {end_x:.0f} {end_y - 34:.0f} {end_x:.0f} {end_y:.0f}"


def _svg(width: float, height: float, elements: list[str]) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11" fill="{_INK}">'
    return "\n".join([opening, _rectangle(0, 0, width, height, "white"), *elements, "</svg>\n"])
