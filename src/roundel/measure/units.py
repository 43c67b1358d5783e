"""Measured sizes and times, in the units that people read."""

from __future__ import annotations

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def format_size(size: float) -> str:
    """Bytes in the largest binary unit that fits, such as `4 KiB` or `1.43 MiB`."""
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{_three_digits(size / 1024**power)} {_UNITS[power]}"


def exact_size(nbytes: int) -> str:
    """A size that is not rounded, since 64 KiB and a few bytes more may be far apart in time."""
    text = format_size(nbytes)
    number, unit = text.split()
    return text if round(float(number) * 1024 ** _UNITS.index(unit)) == nbytes else f"{nbytes:,} B"


def format_seconds(seconds: float) -> str:
    """A time to three digits, such as `2.41 µs`."""
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if seconds * scale >= 1:
            return f"{_three_digits(seconds * scale)} {unit}"
    return f"{_three_digits(seconds * 1e6)} µs"


def _three_digits(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"
