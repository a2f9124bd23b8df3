"""Cost against identifiers in view, as an SVG that needs no script, font or stylesheet."""

import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from foldline.evaluate.comparison import FOLDLINE
from foldline.evaluate.scorer import Score

_WIDTH, _HEIGHT = 760, 440
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 736, 76, 384
_LINE = 16
_LONGEST_LABEL = 44
_INK, _GREY, _GRID, _ACCENT, _FAILED = "#1f2328", "#59636e", "#e4e7eb", "#0969da", "#cf222e"


class _Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    def meets(self, other: "_Box") -> bool:
        apart_x = self.x + self.width <= other.x or other.x + other.width <= self.x
        return not (apart_x or self.y + self.height <= other.y or other.y + other.height <= self.y)


def plot(scores: Mapping[str, Score], title: str) -> str:
    """A run with failed calls is drawn hollow and says so, since calls that fail cost nothing."""
    costs = _ticks(0, max(max(score.cost for score in scores.values()) * 1.05, 1))
    shares = _ticks(
        max(0, min(99, *(100 * score.identifiers_in_view - 0.2 for score in scores.values()))), 100
    )

    def x_of(cost: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * cost / costs[-1]

    def y_of(share: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (share - shares[0]) / (100 - shares[0])

    shapes = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>']
    shapes.append(_text(_LEFT, 28, title, _INK, 'font-size="15" font-weight="600"'))
    for cost in costs:
        shapes.append(_line(x_of(cost), _TOP, x_of(cost), _BOTTOM, _GRID))
        shapes.append(_text(x_of(cost), _BOTTOM + 20, _amount(cost), _GREY, 'text-anchor="middle"'))
    for share in shares:
        shapes.append(_line(_LEFT, y_of(share), _RIGHT, y_of(share), _GRID))
        shapes.append(_text(_LEFT - 8, y_of(share) + 4, f"{share:g}%", _GREY, 'text-anchor="end"'))
    across, up = "Cost in input tokens (lower is better)", "Identifiers in view (higher is better)"
    shapes.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 12, across, _GREY, 'text-anchor="middle"'))
    shapes.append(_text(-(_TOP + _BOTTOM) / 2, 18, up, _GREY, 'text-anchor="middle" transform="rotate(-90)"'))
    spots = [(x_of(score.cost), y_of(100 * score.identifiers_in_view)) for score in scores.values()]
    shapes += _points(scores, spots)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="Helvetica, Arial, sans-serif" '
        'font-size="12" role="img">\n'
        f"<title>{_safe(title)}</title>\n" + "\n".join(shapes) + "\n</svg>\n"
    )


def _points(scores: Mapping[str, Score], spots: Sequence[tuple[float, float]]) -> list[str]:
    taken = [_Box(x - 7, y - 7, 14, 14) for x, y in spots]
    leaders, marks = [], []
    for (name, score), (x, y) in zip(scores.items(), spots, strict=True):
        label = name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
        label += f" ({score.refused:,} failed calls)" if score.refused else ""
        colour = _FAILED if score.refused else _ACCENT if name == FOLDLINE else _INK
        places = list(_places(x, y, _width(label)))
        box = next((place for place in places if not any(map(place.meets, taken))), places[0])
        taken.append(box)
        near = min(max(x, box.x), box.x + box.width), min(max(y, box.y), box.y + box.height)
        if math.dist(near, (x, y)) > 12:
            leaders.append(_line(x, y, *near, "#afb8c1"))
        fill = "#fff" if score.refused else colour
        marks.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4.5" fill="{fill}" stroke="{colour}" stroke-width="1.5"/>'
        )
        halo = 'class="label" stroke="#fff" stroke-width="3" paint-order="stroke"'
        if box.x + box.width <= x:
            marks.append(_text(box.x + box.width, box.y + 12, label, colour, f'{halo} text-anchor="end"'))
        else:
            marks.append(_text(box.x, box.y + 12, label, colour, halo))
    return leaders + marks


def _places(x: float, y: float, width: float) -> Iterator[_Box]:
    """Where a label may go, nearest first."""
    centred = min(max(x - width / 2, _LEFT), _WIDTH - 4 - width)
    for rows in sorted(range(-20, 21), key=abs):
        top = y + (rows - 0.5) * _LINE
        for left in (x + 9, x - 9 - width, centred):
            if _LEFT <= left <= _WIDTH - 4 - width and _TOP - 2.5 * _LINE <= top <= _BOTTOM + 8 - _LINE:
                yield _Box(left, top, width, _LINE)


def _width(label: str) -> float:
    """An upper estimate, since the reader's font is not known."""
    return sum(12.5 if c in "MWmw@%…" or not c.isascii() else 9 if c.isupper() else 6.8 for c in label)


def _ticks(low: float, high: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6 >= high - low)
    return [round(step * n, 6) for n in range(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)]


def _amount(tokens: float) -> str:
    return f"{tokens / 1e6:g}M" if tokens >= 1e6 else f"{tokens / 1e3:g}k" if tokens >= 1e3 else f"{tokens:g}"


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" stroke="{colour}"/>'


def _text(x: float, y: float, text: str, colour: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{colour}" {attributes}>{_safe(text)}</text>'


def _safe(text: str) -> str:
    """XML has no way to write most control characters."""
    return escape("".join("\ufffd" if unicodedata.category(c).startswith("C") else c for c in text))
