"""`shuffle`, against boolean masks in NumPy."""

import numpy as np
import pytest
from repeats import python_in_repeats
from shuffle_trials import trials

import roundel


@pytest.mark.parametrize(
    ("size", "count"),
    [
        (1, 15),
        (2, 30),
        (3, 15),
        *(pytest.param(n, 8, marks=pytest.mark.slow) for n in range(4, 10)),
    ],
)
def test_shuffles_agree_with_numpy(ranks, size, count):
    ranks(size, trials, size, count)


def other_kinds(comm):
    x = np.arange(4) + 10 * comm.rank
    mine = [[0, 2, 10, 12], [1, 3, 11, 13]][comm.rank]
    for dest in x % 2 == 1, (x % 2).tolist():
        assert comm.shuffle(dest, x.tolist())[0].tolist() == mine
    (text,) = comm.shuffle(*(([], b"") if comm.rank else ([1, 0, 1], b"abc")))
    assert text.tobytes() == [b"b", b"ac"][comm.rank]
    before = comm._group.upcoming
    comm.shuffle(x % 2, x, x / 2, x > 1)
    return comm._group.upcoming - before


def test_any_arrays_take_one_exchange_of_counts_and_one_of_rows(ranks):
    assert ranks(2, other_kinds) == [2, 2]


def odd_booleans(comm):
    rows = np.arange(2)
    for byte in 1, 2, 255:
        (got,) = comm.shuffle(np.uint8([0, byte]).view(bool), rows)
        assert got.tolist() == [[0, 0, 0], [1, 1, 1], []][comm.rank]


def test_any_true_byte_means_rank_1(ranks):
    ranks(3, odd_booleans)


def bad_arguments(comm):
    x, dest = np.ones(50_000), np.zeros(50_000, "i1")
    comm.shuffle(dest, x)  # now in the cache
    low, high = dest.copy(), dest.copy()
    low[-1], high[7::2] = -1, 2
    for error, text, arguments in [
        (ValueError, r"dest\[49999\] is -1, so row 49999", (low, x)),
        (ValueError, r"dest\[7\] is 2, .* ranks are 0 to 1", (high, x)),
        (ValueError, rf"dest\[0\] is {2**32}", (np.array([2**32]), x[:1])),
        (ValueError, r"array 0 has the shape \(3,\)", (dest, x[:3])),
        (ValueError, r"array 1 has the shape \(\)", ([0], [1], 2)),
        (ValueError, r"can't have the shape \(\)", (0, x)),
        (TypeError, "whole numbers, not float64", (x, x)),
        (TypeError, "array 0 holds Python objects", ([0], np.array([None]))),
        (TypeError, "missing 1 required", ()),
    ]:
        with pytest.raises(error, match=text):
            comm.shuffle(*arguments)
    assert len(comm.shuffle(dest, x)[0]) == [100_000, 0][comm.rank]


def test_bad_arguments_send_nothing(ranks):
    ranks(2, bad_arguments)


def disagreements(comm):
    x, texts = np.ones((2, 2)), []
    for arrays in [(x, x), (x,)], [(x,), (x.view("i8"),)], [(x, x[:, 0]), (x[:, 0], x)]:
        with comm.dup() as twin, pytest.raises(roundel.MismatchError) as caught:
            twin.shuffle([0, 1], *arrays[comm.rank])
        texts.append(str(caught.value))
    return texts


def test_ranks_must_pass_like_arrays(ranks):
    for texts in ranks(2, disagreements):
        assert all(text.endswith("the same dtypes and shapes.") for text in texts)
        assert "rank 1: shuffle(float64[:], float64[:, 2])" in texts[2]


def repeated(comm):
    lengths = iter(range(3, 99))

    def call():
        rows = next(lengths)
        comm.shuffle(np.arange(rows) % 2, np.ones(rows), np.ones((3, rows), "f4").T)

    return python_in_repeats({"shuffle": call})


def test_a_repeated_shuffle_runs_no_python(ranks):
    assert ranks(2, repeated) == [{}, {}]
