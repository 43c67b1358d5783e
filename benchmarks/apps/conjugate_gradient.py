"""Poisson's equation on a square, solved by conjugate gradients. Each rank has a band of rows.

An iteration exchanges edge rows and sums two dot products.
"""

import numpy as np

SIZES = (64, 256)
TOLERANCE = 1e-8


def title(side):
    return f"conjugate gradient on {side} x {side}"


def problem(rank, ranks, side):
    solution = np.random.default_rng(0).random((side, side))
    load = _laplacian(np.pad(solution, 1))
    band, right = (np.split(whole, ranks)[rank] for whole in (load, solution))
    return band, lambda result: np.testing.assert_allclose(result, right, atol=1e-4)


def _laplacian(u):
    return 4 * u[1:-1, 1:-1] - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]


def _solve(load, exchange, dot):
    x, residual, padded = np.zeros_like(load), load.copy(), np.pad(load, 1)
    direction = padded[1:-1, 1:-1]
    norm = dot(residual, residual)
    goal = norm * TOLERANCE**2
    for _ in range(20 * load.shape[1]):
        exchange(padded)
        image = _laplacian(padded)
        step = norm / dot(direction, image)
        x += step * direction
        residual -= step * image
        before, norm = norm, dot(residual, residual)
        if norm < goal:
            return x
        direction[:] = residual + norm / before * direction
    raise ArithmeticError("the solver did not converge")


def on_roundel(comm, load):
    grid = comm.grid((-1, 1))
    return _solve(load, grid.halo, lambda a, b: comm.allreduce(np.vdot(a, b)))


def on_mpi4py(MPI, load):
    comm = MPI.COMM_WORLD
    up, down = comm.rank - 1, comm.rank + 1
    mine, total = np.empty(1), np.empty(1)

    def exchange(u):
        if up >= 0:
            comm.Sendrecv(u[1], up, recvbuf=u[0], source=up)
        if down < comm.size:
            comm.Sendrecv(u[-2], down, recvbuf=u[-1], source=down)

    def dot(a, b):
        mine[0] = np.vdot(a, b)
        comm.Allreduce(mine, total)
        return total[0]

    return _solve(load, exchange, dot)


ON_MPI4PY = [on_mpi4py]
