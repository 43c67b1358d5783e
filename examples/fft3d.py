"""A 3-D FFT of a box that is cut into pencils, on a grid of ranks with two axes.

    roundel run -n 4 examples/fft3d.py

A pencil has all of one axis, so a rank can transform along that. A transpose among the ranks of
one line of the grid then makes the next axis whole. The parts needn't be equal.
"""

import time

import numpy as np

import roundel

SHAPE = 70, 64, 61


def turn(line, pencil, whole, cut):
    """Make the axis `cut` whole, and cut the axis `whole` among the ranks of `line` instead."""
    counts = [len(part) for part in np.array_split(range(pencil.shape[whole]), line.size)]
    return line.alltoallv(pencil, counts, split_axis=whole, concat_axis=cut)


def fft3(grid, pencil):
    """The input is cut along axes 0 and 1, and the spectrum along axes 1 and 2."""
    pencil = turn(grid.along(1), np.fft.fft(pencil, axis=2), whole=2, cut=1)
    pencil = turn(grid.along(0), np.fft.fft(pencil, axis=1), whole=1, cut=0)
    return np.fft.fft(pencil, axis=0)


def main(comm):
    grid = comm.grid((-1, -1))
    box = np.random.default_rng(0).random(SHAPE)

    start = time.perf_counter()
    pencil = fft3(grid, box[grid.slices(SHAPE)])
    seconds = time.perf_counter() - start

    np.testing.assert_allclose(pencil, np.fft.fftn(box)[:, *grid.slices(SHAPE[1:])], atol=1e-8)
    comm.barrier()
    if comm.rank == 0:
        print(f"FFT of {SHAPE} on a grid of {grid.shape} in {seconds * 1e3:.0f} ms: as NumPy's")


if __name__ == "__main__":
    main(roundel.world())
