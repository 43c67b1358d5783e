"""Quantities as people type them."""

import pytest

from roundel.measure import sizes


@pytest.mark.parametrize(
    ("parse", "spellings", "value"),
    [
        (sizes.parse_size, ["4096", "4k", "4K", "4KiB", " 4 kib ", "4096B", "4\u00a0Ki"], 4096),
        (sizes.parse_size, ["1.5 MB", "1500kB", "1.5e6", ".0015GB"], 1_500_000),
        (sizes.parse_size, ["0", "0 bytes"], 0),
        (sizes.parse_sizes, ["8,4k,1.5 MB", "8, 4096, 4k, 1.5MB,"], [8, 4096, 1_500_000]),
        (sizes.parse_rank_counts, ["2-4,64", "2, 3..4, 64, 3"], [2, 3, 4, 64]),
        (sizes.parse_seconds, ["2e-6", "2us", "2 \u00b5s", "2\u03bcs", "2000ns", ".002ms"], 2e-6),
        (sizes.parse_rate, ["1e10", "10GB/s", "10 GB", "80Gbit/s", "80Gb/s", "80 Gbps"], 1e10),
    ],
)
def test_spellings(parse, spellings, value):
    assert [parse(text) for text in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (sizes.parse_size, ["", "k", "-4", "4x", "1.5", "1,5 MB", "nan", "1e99", "4 096"]),
        (sizes.parse_sizes, ["", "8,,16", "1,024"]),
        (sizes.parse_rank_counts, ["0", "-2", "2.5", "4-2", "1-999999999", "two", "1,024"]),
        (sizes.parse_seconds, ["", "-1", "2 years"]),
        (sizes.parse_rate, ["0", "fast", "10GB/h"]),
    ],
)
def test_refusals(parse, texts):
    for text in texts:
        with pytest.raises(sizes.SpellingError):
            parse(text)


def test_formats():
    assert list(map(sizes.format_size, [0, 1023, 4096, 1_500_000, 2**50])) == [
        *("0 B", "1023 B", "4 KiB", "1.43 MiB", "1024 TiB")
    ]
    assert list(map(sizes.format_seconds, [2.412e-6, 0.1234, 1234])) == [
        *("2.41 µs", "123 ms", "1234 s")
    ]
