"""Quantities as people type them."""

import pytest

from roundel.cli import quantities


@pytest.mark.parametrize(
    ("parse", "spellings", "value"),
    [
        (
            quantities.parse_size,
            ["4096", "4k", "4K", "4KiB", " 4 kib ", "4096B", "4\u00a0Ki"],
            4096,
        ),
        (quantities.parse_size, ["1.5 MB", "1500kB", "1.5e6", ".0015GB"], 1_500_000),
        (quantities.parse_size, ["0", "0 bytes"], 0),
        (quantities.parse_sizes, ["8,4k,1.5 MB", "8, 4096, 4k, 1.5MB,"], [8, 4096, 1_500_000]),
        (quantities.parse_rank_counts, ["2-4,64", "2, 3..4, 64, 3"], [2, 3, 4, 64]),
        (
            quantities.parse_seconds,
            ["2e-6", "2us", "2 \u00b5s", "2\u03bcs", "2000ns", ".002ms"],
            2e-6,
        ),
        (quantities.parse_rate, ["1e10", "10GB/s", "10 GB", "80Gbit/s", "80Gb/s", "80 Gbps"], 1e10),
    ],
)
def test_spellings(parse, spellings, value):
    assert [parse(text) for text in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (quantities.parse_size, ["", "k", "-4", "4x", "1.5", "1,5 MB", "nan", "1e99", "4 096"]),
        (quantities.parse_sizes, ["", "8,,16", "1,024"]),
        (quantities.parse_rank_counts, ["0", "-2", "2.5", "4-2", "1-999999999", "two", "1,024"]),
        (quantities.parse_seconds, ["", "-1", "2 years"]),
        (quantities.parse_rate, ["0", "fast", "10GB/h"]),
    ],
)
def test_refusals(parse, texts):
    for text in texts:
        with pytest.raises(quantities.SpellingError):
            parse(text)
