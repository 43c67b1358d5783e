"""Draw a schedule as SVG: ranks against time, with an arrow for each message."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Iterator, Sequence
from html import escape

from ...algorithms import Algorithm
from ...schedule import Kind, Setting
from ..simulator.machine import Machine
from .flow import Move, follow
from .listing import describe, heading

NBYTES = 4096
MACHINE = Machine(latency=1e-6, bandwidth=4e9, reduce_rate=1.6e10, copy_rate=3.2e10)
"""With blocks of `NBYTES`, latency, bandwidth and local work are all visible on this machine."""

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 880, 84, 28, 80, 54
_MOST_COLOURS, _DASH = 8, 18
_INK, _FAINT, _GREY = "#24292f", "#d8dee4", "#6e7781"
_LOCAL = {Kind.COPY: "#afb8c1", Kind.REDUCE: _INK}
_COLOURS = ("#2b6cd4", "#f28c1b", "#1f9e55", "#dc2f36", "#8e54d6", "#14b3c7", "#e861b5", "#94702b")


def notebook_svg(algorithm: Algorithm) -> str:
    """The picture of an algorithm at a small size."""
    setting = Setting(7, first_group=3) if algorithm.inter else Setting(8)
    return svg(algorithm, setting)


def svg(
    algorithm: Algorithm, setting: Setting, nbytes: int = NBYTES, machine: Machine = MACHINE
) -> str:
    """The picture of an algorithm, timed by the simulator."""
    moves = follow(algorithm, setting, nbytes, machine)
    sheet = _Sheet(setting.size, max((move.end for move in moves), default=0.0) or 1e-6)
    title = heading(algorithm, setting, moves)
    note = "Colours show whose input a message holds."
    if algorithm.collective == "barrier":
        note = "The messages hold no data."
    else:
        note += f" Blocks of {nbytes:,} bytes."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{sheet.height}" '
        f'viewBox="0 0 {_WIDTH} {sheet.height}" font-family="sans-serif" font-size="12">',
        f"<title>{_safe(title)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(16, 28, title, 'font-size="16" font-weight="bold"'),
        _text(16, 48, note, colour=_GREY),
        *_key(moves),
        *sheet.axis(),
        *sheet.lanes(),
        *(sheet.bar(move) for move in moves if move.kind is not Kind.SEND and move.blocks),
        *(sheet.arrow(move) for move in moves if move.kind is Kind.SEND),
        "</svg>\n",
    ]
    return "\n".join(parts)


class _Sheet:
    """Places ranks down the page and time across it."""

    def __init__(self, size: int, seconds: float) -> None:
        self._size, self._seconds = size, seconds
        self._lane = min(max(360 // size, 14), 64)
        self.height = _TOP + self._lane * (size - 1) + _BOTTOM + 12

    def _x(self, time: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * time / self._seconds

    def _y(self, rank: int) -> float:
        return _TOP + self._lane * rank

    def _colour(self, rank: int) -> str:
        if self._size <= len(_COLOURS):
            return _COLOURS[rank]
        rgb = colorsys.hls_to_rgb(0.9 * rank / self._size, 0.38 + 0.12 * (rank % 2), 0.75)
        return "#" + bytes(round(255 * part) for part in rgb).hex()

    def axis(self) -> Iterator[str]:
        unit, name = (1e-6, "µs") if self._seconds < 1e-3 else (1e-3, "ms")
        span = self._seconds / unit
        decade = 10 ** math.floor(math.log10(span / 10))
        gap = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= span / 10)
        bottom = self._y(self._size - 1) + 16
        for tick in range(int(span / gap) + 1):
            x = self._x(tick * gap * unit)
            yield _line(x, _TOP - 12, x, bottom, "#f0f2f5", 1)
            yield _text(x, bottom + 15, f"{tick * gap:g}", 'text-anchor="middle"', _GREY)
        middle = self._x(self._seconds / 2)
        yield _text(middle, bottom + 36, f"simulated time in {name}", 'text-anchor="middle"', _GREY)

    def lanes(self) -> Iterator[str]:
        for rank in range(self._size):
            y = self._y(rank)
            yield _line(_LEFT - 12, y, _WIDTH - _RIGHT, y, _FAINT, 1.5)
            yield f'<circle cx="{_LEFT - 12}" cy="{y}" r="5" fill="{self._colour(rank)}"/>'
            yield _text(_LEFT - 23, y + 4, f"rank {rank}", 'text-anchor="end"')

    def bar(self, move: Move) -> str:
        x = self._x(move.begin)
        shape = _bar(x, self._y(move.rank), max(self._x(move.end) - x, 1.5), move.kind)
        return f"<g><title>{_safe(describe(move))}</title>{shape}</g>"

    def arrow(self, move: Move) -> str:
        """An arrow whose dashes take the origins' colours in turn. It is drawn flat and turned."""
        x, y = self._x(move.begin), self._y(move.rank)
        across, down = self._x(move.end) - x, self._y(move.dest) - y
        shown = move.origins[:: math.ceil(len(move.origins) / _MOST_COLOURS) or 1]
        colours = [self._colour(rank) for rank in shown] or [_GREY]
        thickness, length = min(1 + self._lane / 22, 3), math.hypot(across, down)
        neck, wing = max(length - 7 - thickness, 0), 2.5 + thickness / 2
        dash = min(neck / len(colours), _DASH)
        shaft = _line(0, 0, neck, 0, colours[0], thickness)
        for index, colour in enumerate(colours[1:], 1):
            dashes = f' stroke-dasharray="{dash:.1f} {dash * (len(colours) - 1):.1f}"'
            shaft += _line(index * dash, 0, neck, 0, colour, thickness, dashes)
        tip = f"round {move.round}, rank {move.rank} to rank {move.dest}: {describe(move)}"
        return (
            f'<g class="message" transform="translate({x:.1f} {y}) '
            f'rotate({math.degrees(math.atan2(down, across)):.2f})"><title>{_safe(tip)}</title>'
            f'{shaft}<path d="M{length:.1f} 0L{neck:.1f} {wing:.1f}V{-wing:.1f}z" '
            f'fill="{colours[0] if len(colours) == 1 else _INK}"/></g>'
        )


def _key(moves: Sequence[Move]) -> Iterator[str]:
    kinds = sorted({move.kind for move in moves if move.blocks} & _LOCAL.keys())
    for index, kind in enumerate(reversed(kinds), 1):
        x = _WIDTH - _RIGHT - 68 * index
        yield _bar(x, 44, 14, kind)
        yield _text(x + 19, 48, kind.name.lower(), colour=_GREY)


def _bar(x: float, y: float, width: float, kind: Kind) -> str:
    return f'<rect x="{x:.1f}" y="{y - 4}" width="{width:.1f}" height="8" fill="{_LOCAL[kind]}"/>'


def _line(
    x1: float, y1: float, x2: float, y2: float, colour: str, width: float, style: str = ""
) -> str:
    path = f"M{x1:.1f} {y1:.2f}L{x2:.1f} {y2:.2f}"
    return f'<path d="{path}" stroke="{colour}" stroke-width="{width:.2f}"{style}/>'


def _text(x: float, y: float, text: str, style: str = "", colour: str = _INK) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{colour}" {style}>{_safe(text)}</text>'


def _safe(text: str) -> str:
    """Text that stays text. XML has no way to write a control character."""
    return escape("".join(letter if letter.isprintable() else "\ufffd" for letter in text))
