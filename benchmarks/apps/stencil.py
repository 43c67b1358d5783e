"""Heat diffusion on a periodic square, by a five-point stencil. Each rank has a band of rows."""

import numpy as np

SIZES = (128, 1024)
STEPS = 50


def title(side):
    return f"stencil on {side} x {side}, {STEPS} steps"


def problem(rank, ranks, side):
    start = np.random.default_rng(0).random((side, side))
    # A step multiplies each Fourier mode by a known factor.
    waves = 2 * np.cos(2 * np.pi * np.fft.fftfreq(side))
    end = np.fft.ifft2(np.fft.fft2(start) * (0.2 * (1 + waves + waves[:, None])) ** STEPS).real
    band, right = (np.split(whole, ranks)[rank] for whole in (start, end))
    return band, lambda result: np.testing.assert_allclose(result, right, atol=1e-12)


def _step(u):
    u[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def on_roundel(comm, band):
    grid, u = comm.grid((-1, 1), periodic=True), np.pad(band, 1)
    for _ in range(STEPS):
        _step(grid.halo(u))
    return u[1:-1, 1:-1]


def on_mpi4py(MPI, band):
    comm = MPI.COMM_WORLD
    up, down = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    u = np.pad(band, 1)
    for _ in range(STEPS):
        comm.Sendrecv(u[1], up, recvbuf=u[-1], source=down)
        comm.Sendrecv(u[-2], down, recvbuf=u[0], source=up)
        u[:, 0], u[:, -1] = u[:, -2], u[:, 1]
        _step(u)
    return u[1:-1, 1:-1]


ON_MPI4PY = [on_mpi4py]
