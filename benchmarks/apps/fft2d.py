"""The FFT of examples/fft2d.py, and the same on mpi4py."""

import numpy as np

from .example import names_of

SIZES = (64, 1024)


def title(side):
    return f"2-D FFT of {side} x {side}"


def problem(rank, ranks, side):
    image = np.random.default_rng(0).random((side, side))
    rows, right = (np.split(whole, ranks)[rank] for whole in (image, np.fft.fft2(image)))
    return rows, lambda result: np.testing.assert_allclose(result, right, atol=1e-8)


on_roundel = names_of("fft2d.py")["fft2"]


def _transpose(comm, rows):
    height = len(rows)
    tiles = np.ascontiguousarray(rows.reshape(height, comm.size, height).swapaxes(0, 1))
    received = np.empty_like(tiles)
    comm.Alltoall(tiles, received)
    return received.transpose(2, 0, 1).reshape(rows.shape)


def on_mpi4py(MPI, rows):
    columns = _transpose(MPI.COMM_WORLD, np.fft.fft(rows))
    return _transpose(MPI.COMM_WORLD, np.fft.fft(columns))


ON_MPI4PY = [on_mpi4py]
