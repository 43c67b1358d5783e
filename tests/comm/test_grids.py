"""Grids and their ghost layers, against a padded NumPy array."""

import gc
import weakref

import numpy as np
import pytest
from halo_trials import trials
from repeats import python_in_repeats

import roundel


@pytest.mark.parametrize(
    ("size", "count"),
    [
        (1, 20),
        (2, 30),
        (4, 20),
        *(pytest.param(n, 12, marks=pytest.mark.slow) for n in (3, *range(5, 10))),
    ],
)
def test_halos_agree_with_numpy(ranks, size, count):
    ranks(size, trials, size, count)


def geometry(comm):
    for given, shape in [
        ((-1, -1), (2, 2)),
        (-1, (4,)),
        ([1, -1, 2], (1, 2, 2)),
        ((-1,) * 3, (2, 2, 1)),
    ]:
        grid, numbers = comm.grid(given), np.arange(4).reshape(shape)
        assert (grid.shape, grid.rank, numbers[grid.coords]) == (shape, comm.rank, comm.rank)
        whole = part = np.arange(7 * 3 * 1 * 2).reshape(7, 3, 1, 2)
        for axis, at in enumerate(grid.coords):
            line = numbers[(*grid.coords[:axis], slice(None), *grid.coords[axis + 1 :])]
            assert grid.along(axis) is grid.along(axis - len(shape))
            assert grid.along(axis).allgather(comm.rank).tolist() == line.tolist()
            with grid.along(axis) as closing:
                assert closing.rank == at
            assert grid.along(axis).allreduce(comm.rank) == line.sum()
            part = np.array_split(part, shape[axis], axis)[at]
        cuts = grid.slices(whole.shape)
        assert np.array_equal(whole[cuts], part)
        assert tuple(cut.stop - cut.start for cut in cuts) == part.shape
        assert grid.dup().coords == grid.coords
    reverse = comm.split(0, -comm.rank).grid((2, 2))
    assert reverse.along(1).allgather(comm.rank).tolist() == [[1, 0], [3, 2]][comm.rank // 2]


def test_shape_coords_lines_and_slices(ranks):
    ranks(4, geometry)


def bad_arguments(comm):
    grid, x = comm.grid((2, 1), True), np.zeros((4, 5))
    grid.halo(x)  # now in the cache
    closed, frozen = comm.grid(2), x.copy()
    closed.close()
    frozen.flags.writeable = False
    for error, text, call in [
        (
            ValueError,
            r"2 ranks can't make a grid of the shape \(3, -1\)",
            lambda: comm.grid((3, -1)),
        ),
        (ValueError, "can't make a grid", lambda: comm.grid((1, 1))),
        (ValueError, "each positive or -1", lambda: comm.grid((0, 2))),
        (ValueError, "1 to 64 lengths", lambda: comm.grid(())),
        (TypeError, "each entry of shape must be a whole", lambda: comm.grid((2.0, 1))),
        (ValueError, "periodic has 1 entries, but needs 2", lambda: comm.grid((2, 1), [True])),
        (TypeError, "periodic must be True or False", lambda: comm.grid(2, "no")),
        (ValueError, r"merge\(\) it first", lambda: comm.intercomm(comm.rank).grid(1)),
        (ValueError, "axis is 2, but the grid has 2 axes", lambda: grid.along(2)),
        (ValueError, "is closed", lambda: closed.along(0)),
        (ValueError, "for each axis of the grid", lambda: grid.slices(5)),
        (ValueError, "0 or more", lambda: grid.slices((5, -1))),
        (ValueError, "needs an axis for each", lambda: grid.halo(x[0])),
        (ValueError, "thinner than the width 1.*leaves 0.*axis 0", lambda: grid.halo(x[:2])),
        (ValueError, "thinner than the width 2.*leaves 1.*axis 1", lambda: grid.halo(x, (1, 2))),
        (ValueError, "width must be 0 or more", lambda: grid.halo(x, -1)),
        (TypeError, "width must be a whole number", lambda: grid.halo(x, 1.0)),
        (ValueError, "width has 3 entries", lambda: grid.nonblocking.halo(x, (1, 1, 1))),
        (ValueError, "at most 10 axes, not 30", lambda: comm.grid([-1] * 30, True).halo(x)),
        (ValueError, "x is read-only", lambda: grid.halo(frozen)),
        (TypeError, "halo fills it in place", lambda: grid.halo(x.tolist())),
    ]:
        with pytest.raises(error, match=text):
            call()
    x[1:-1], widths = comm.rank + 1, [0, 0]
    assert grid.halo(x, widths)[0, 0] == 0
    widths[0] = 1
    assert grid.halo(x, widths)[0, 0] == 2 - comm.rank


def test_bad_arguments_send_nothing(ranks):
    ranks(2, bad_arguments)


def complaint(comm, call):
    with comm.dup() as twin, pytest.raises(roundel.MismatchError) as caught:
        call(twin).barrier()
    return str(caught.value)


def halo_on(shape, x, width=1):
    def call(comm):
        grid = comm.grid(shape)
        grid.halo(x, width)
        return grid

    return call


def disagreements(comm):
    odd = comm.rank == 1
    return [
        complaint(comm, call).splitlines()[-1]
        for call in [
            lambda twin: twin.grid((4, 1) if odd else (2, 2)),
            lambda twin: twin.grid(4, periodic=odd),
            halo_on((4, 1), np.ones((6, 6)), 1 + odd),
            halo_on((2, 2), np.ones((6, 6), "i8" if odd else "f8")),
            halo_on((4, 1, 1), np.ones((3, 4, 5) if odd else (3, 5, 4))),
            halo_on((2, 2), np.ones((4, 4 + odd))),
        ]
    ]


def test_ranks_that_disagree_are_told_on_what(ranks):
    same = [
        f"Every rank must pass the same {what}."
        for what in ("shape", "periodic", "width", "dtype", "shape")
    ]
    uneven = "Neighbours on one axis must have the same shape on all the others."
    assert ranks(4, disagreements) == [[*same, uneven]] * 4


def faces_of_equal_size(comm):
    """Only axis 0 has ghost layers, so no edge shows the difference."""
    x = np.ones((3, 2, 3) if comm.rank < 4 else (3, 3, 2))
    return complaint(comm, halo_on((2, 2, 2), x, (1, 0, 0)))


@pytest.mark.slow
def test_faces_of_one_size_but_two_shapes_are_told_apart(ranks):
    assert all("same shape on all the others" in text for text in ranks(8, faces_of_equal_size))


def repeated(comm):
    grid = comm.grid((2, 1), True)
    request = grid.persistent.halo(np.ones((5, 6)))
    found = python_in_repeats(
        {
            "plain": lambda: grid.halo(np.ones((5, 6))),
            "strided": lambda: grid.halo(np.ones((6, 10)).T[::2], width=(1, 2)),
            "nonblocking": lambda: grid.nonblocking.halo(np.ones((6, 6, 3)), 2).wait(),
            "persistent": lambda: request.start().wait(),
        }
    )
    gone = weakref.ref(grid.halo(np.ones((7, 7))))
    gc.collect()
    assert gone() is None
    return found


def test_a_repeated_halo_runs_no_python_and_keeps_no_array(ranks):
    assert ranks(2, repeated) == [{}, {}]
