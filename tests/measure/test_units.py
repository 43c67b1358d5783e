"""Sizes and times as people read them."""

from roundel.measure import units


def test_formats():
    assert list(map(units.format_size, [0, 1023, 4096, 1_500_000, 2**50])) == [
        *("0 B", "1023 B", "4 KiB", "1.43 MiB", "1024 TiB")
    ]
    assert list(map(units.format_seconds, [2.412e-6, 0.1234, 1234])) == [
        *("2.41 µs", "123 ms", "1234 s")
    ]


def test_an_exact_size_is_not_rounded():
    assert list(map(units.exact_size, [0, 65536, 65540, 1536, 2**50])) == [
        *("0 B", "64 KiB", "65,540 B", "1.5 KiB", "1024 TiB")
    ]
