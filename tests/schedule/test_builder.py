"""Blocks, the builder and the flat form."""

import itertools
import random

import pytest
from interpreter import unpack

from roundel.schedule import (
    INPUT,
    ONE,
    OUTPUT,
    Blocks,
    Builder,
    Kind,
    Setting,
    Side,
    flatten,
    optimise,
)
from roundel.schedule.blocks import spans_of
from roundel.schedule.intervals import SpanMap


def builder(setting=None, rank=0):
    return Builder(setting or Setting(4), rank, (Side(4, 10, 1), Side(4, 20, 1)))


@pytest.mark.parametrize("parts", [1, 2, 3, 7, 29, 31, 64, 1000])
@pytest.mark.parametrize("rows", [0, 1, 28, 29, 31 * 29, 2**31 + 8])
def test_split_cuts_where_exact_arithmetic_does(parts, rows):
    spans = [part.span for part in Blocks.of(INPUT, 3)[2].split(parts)]
    assert all(one[2] == other[1] for one, other in itertools.pairwise(spans))
    stops = [rows * (stop - 2 * ONE) // ONE for _, _, stop in spans]
    assert stops == [rows * part // parts for part in range(1, parts + 1)]


def test_blocks_index_and_slice_like_a_list():
    blocks = Blocks.of(OUTPUT, 5)
    ends = (None, -7, -2, 0, 1, 4, 9)
    for chosen in itertools.starmap(slice, itertools.product(ends, ends, (None, 2, -1))):
        assert spans_of(blocks[chosen]) == spans_of(list(blocks)[chosen])
    assert blocks[1:][-1].span == (OUTPUT, 4 * ONE, 5 * ONE)
    assert spans_of(blocks[3:] + blocks[:1]) == ((OUTPUT, 3 * ONE, 5 * ONE), (OUTPUT, 0, ONE))
    assert repr(blocks[1:3]) == "output[1:3]"
    assert repr(blocks[1].split(4)[1:3]) == "output[1][1/4:3/4]"


def test_a_span_map_agrees_with_a_plain_list():
    rng, spans, plain = random.Random(0), SpanMap(None), [None] * 30
    for value in range(300):
        start, stop = sorted(rng.sample(range(31), 2))
        seen = [held for (_, a, b), held in spans.items((2, start, stop)) for _ in range(a, b)]
        assert seen == plain[start:stop]
        assert set(spans.set((2, start, stop), value)) == set(plain[start:stop])
        plain[start:stop] = [value] * (stop - start)


@pytest.mark.parametrize(
    ("write", "error", "phrase"),
    [
        (lambda s: s.send(s.input[0], 4), ValueError, "no rank 4 among 4"),
        (lambda s: s.recv(s.output[0], -1), ValueError, "no rank -1"),
        (lambda s: s.send(s.input[0], 1.0), TypeError, "integer"),
        (lambda s: s.send(1, s.input[0]), TypeError, "a block or a list of blocks, not int"),
        (lambda s: s.input[4], IndexError, "no block 4 among these 4"),
        (lambda s: s.copy(s.input[:2], s.output[0]), ValueError, "differ in length"),
        (lambda s: s.input[0].split(0), ValueError, "1 or more parts"),
        (lambda s: s.scratch(s.input, 2), TypeError, "one block"),
        (lambda s: s.scratch(s.input[0], -1), ValueError, "0 or more"),
        (lambda s: s.among([1, 2]), ValueError, "rank 0 is not among"),
        (lambda s: s.among([0, 2, 0]), ValueError, "twice"),
        (lambda s: s.among([0, 2], root=2), ValueError, "root 2"),
    ],
)
def test_a_slip_gets_a_clear_error(write, error, phrase):
    with pytest.raises(error, match=phrase):
        write(builder())


def test_scratch_is_as_long_as_its_model():
    s = builder()

    def labels(blocks):
        return [s.schedule.label(block.span[0], block.span[1] // ONE) for block in blocks]

    assert labels(s.scratch(s.input[1:3])) == [11, 12]
    assert labels(s.scratch([s.output[3], s.input[0]])) == [23, 10]
    assert labels(s.scratch(s.output[2], 3)) == [22] * 3
    assert labels(s.scratch(s.scratch(s.output[2], 2))) == [22] * 2
    assert [one.span[1:] for one in s.scratch(s.input[0].split(2)[1], 2)] == [(ONE // 2, ONE)] * 2


def test_among_numbers_ranks_afresh():
    s = builder(Setting(4, hosts=(0, 1, 0, 1)), rank=2)
    inner = s.among([3, 2, 1], root=1)
    assert (inner.rank, inner.size, inner.root) == (1, 3, 1)
    inner.send([], 0)
    inner.among([2, 1]).send([], 0)
    assert [step.peer for step in s.schedule.steps] == [3, 1]
    assert not s.schedule.uses_hosts
    assert inner.hosts == [[0, 2], [1]]
    assert s.schedule.uses_hosts


def test_peers_between_two_groups():
    s = builder(Setting(5, root=1, first_group=2), rank=3)
    assert (s.rank, s.size, s.remote_size, s.root) == (1, 3, 2, s.remote(1))
    for peer in (0, s.remote(0), s.root):
        s.send([], peer)
    assert [step.peer for step in s.schedule.steps] == [2, 0, 1]
    for beyond in (-1, 2):
        with pytest.raises(ValueError, match="there is no rank"):
            s.send([], s.remote(beyond))


def test_the_flat_form_word_for_word():
    s = builder()
    s.scratch(s.input)  # unused, so it gets no memory
    got = s.scratch(s.input)[2].split(2)[1]
    s.send(s.input[:2], 3)
    s.recv(got, 1)
    s.reduce(got, s.input[2].split(2)[1], s.output[0].split(2)[1])
    half = ONE // 2
    assert unpack(flatten(optimise(s.schedule))) == (
        *(4, 4, 4, 1),
        [(0, 1, 2, half, ONE)],
        [(0, 0, ONE), (1, 0, ONE), (8, half, ONE), (8, half, ONE), (2, half, ONE), (4, half, ONE)],
        [
            (Kind.SEND, 3, 0, -1, 0, 2, 2, 0, 2, 0),
            (Kind.RECV, 1, 0, 2, 2, 0, 2, 0, 2, 1),
            (Kind.REDUCE, -1, 0, -1, 3, 1, 4, 1, 5, 1),
        ],
        [(1, 2)],
    )
