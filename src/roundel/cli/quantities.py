"""Sizes, rank counts, times and rates, as people type them. Each parser is an argparse type."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError
from decimal import Decimal

_QUANTITY = re.compile(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?)\s*(\S*)", re.I)
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {"": 1, "s": 1, "ms": 10**3, "us": 10**6, "μs": 10**6, "ns": 10**9}
_MOST_IN_RANGE = 100_000


class SpellingError(ArgumentTypeError, ValueError):
    """Text that is no such quantity. argparse prints the message of this kind of error only."""


def parse_size(text: str) -> int:
    """Bytes. `4k` and `4KiB` are 4,096, and `4kB` is 4,000."""
    number, unit = _split(text)
    if number is None or unit not in _BYTES:
        raise SpellingError(f"{text!r} is not a size; write it like 4096, 4k, 4KiB or 1.5 MB")
    size = number * _BYTES[unit]
    if _BYTES[unit] == 1 and size != int(size):
        raise SpellingError(f"{text!r} is not a whole number of bytes")
    if size >= 2**63:
        raise SpellingError(f"{text!r} is too large a size")
    return round(size)


def parse_sizes(text: str) -> list[int]:
    """Sizes with commas between them, such as `8,4k,1.5 MB`."""
    return list(dict.fromkeys(parse_size(item) for item in _items(text)))


def parse_rank_count(text: str) -> int:
    """A number of ranks."""
    if not re.fullmatch("[0-9]{1,18}", text.strip()) or int(text) < 1:
        raise SpellingError(f"{text!r} is not a number of ranks; give a whole number, 1 or more")
    return int(text)


def parse_rank_counts(text: str) -> list[int]:
    """Numbers of ranks, and inclusive ranges of them, such as `1-33,64`."""
    counts: list[int] = []
    for item in _items(text):
        ends = re.fullmatch(r"(.+?)(?:-|\.\.)(.+)", item)
        first, last = map(parse_rank_count, ends.groups() if ends else (item, item))
        if not 0 <= last - first < _MOST_IN_RANGE:
            raise SpellingError(f"the range {item!r} is {'empty' if last < first else 'too long'}")
        counts += range(first, last + 1)
    return list(dict.fromkeys(counts))


def parse_seconds(text: str) -> float:
    """A time, such as `2e-6` or `2us`."""
    number, unit = _split(text)
    if number is None or unit not in _SECONDS:
        raise SpellingError(f"{text!r} is not a time; write it like 2e-6, 2us or 1.5 ms")
    return float(number / _SECONDS[unit])


def parse_rate(text: str) -> float:
    """Bytes per second, from text such as `1e10`, `10GB/s` or `100Gbit/s`."""
    amount = re.sub(r"(/s|ps)$", "", text.strip())
    amount, in_bits = re.subn(r"(bits?|(?<=[kKMGT])b)$", "B", amount)
    number, unit = _split(amount)
    if not number or unit not in _BYTES:
        raise SpellingError(f"{text!r} is not a rate; write it like 1e10, 10GB/s or 100Gbit/s")
    return float(number * _BYTES[unit]) / (8 if in_bits else 1)


def _split(text: str) -> tuple[Decimal | None, str]:
    match = _QUANTITY.fullmatch(text.strip())
    return (Decimal(match[1]), match[2].casefold()) if match else (None, "")


def _items(text: str) -> list[str]:
    if re.search(r"[0-9],0[0-9]", text):
        raise SpellingError(
            f"commas separate values, so write {text!r} without a comma in a number"
        )
    return [item.strip() for item in text.strip().removesuffix(",").split(",")]
