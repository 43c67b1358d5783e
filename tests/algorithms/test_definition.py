"""`roundel.algorithm`, and what it takes."""

from functools import partial

import pytest

import roundel


def in_parts(s, parts):
    for part in s.output[0].split(parts):
        roundel.catalog("bcast")["binomial"](s.among(range(s.size), [part], [part], s.root))


@pytest.mark.parametrize(
    ("write", "name"),
    [(partial(in_parts, parts=3), "in_parts"), (roundel.catalog("bcast")["direct"], "direct")],
)
def test_any_callable_can_be_an_algorithm(write, name):
    made = roundel.algorithm("bcast")(write)
    assert made.name == name
    roundel.verify(made, ranks=3)


def test_mistakes_in_the_decorator():
    with pytest.raises(TypeError, match="name the collective"):
        roundel.algorithm(in_parts)
    with pytest.raises(TypeError, match="a function of the builder"):
        roundel.algorithm("bcast")("direct")
    with pytest.raises(ValueError, match="not defined between two groups"):
        roundel.algorithm("scan", inter=True)
