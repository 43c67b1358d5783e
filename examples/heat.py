"""The heat equation on a plate whose edges are kept cold, on a grid of ranks.

    roundel run -n 4 examples/heat.py

Each rank has a patch of the plate with a layer of ghost cells around it, which `halo` fills from
the neighbours. Beyond the plate's edges it leaves them alone, so there they stay at zero.
"""

import time

import numpy as np

import roundel

SHAPE = 301, 200
STEPS = 500
RATE = 0.2


def diffuse(grid, patch):
    u = np.pad(patch, 1)
    for _ in range(STEPS):
        grid.halo(u)
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += RATE * (around - 4 * u[1:-1, 1:-1])
    return u[1:-1, 1:-1]


def main(comm):
    grid = comm.grid((-1, -1))
    # A step only scales a product of sine waves, by a known factor.
    angles = [3 * np.pi * np.arange(1, n + 1) / (n + 1) for n in SHAPE]
    plate = np.outer(*map(np.sin, angles))
    left = (1 + RATE * sum(2 * np.cos(each[0]) - 2 for each in angles)) ** STEPS
    patch = plate[grid.slices(SHAPE)]

    start = time.perf_counter()
    cooled = diffuse(grid, patch)
    seconds = time.perf_counter() - start

    error = comm.allreduce(abs(cooled - left * patch).max(), op="max")
    assert error < 1e-12, error
    if comm.rank == 0:
        print(f"{STEPS} steps on a grid of {grid.shape} in {seconds * 1e3:.0f} ms: as in theory")


if __name__ == "__main__":
    main(roundel.world())
