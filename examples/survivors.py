"""Finish a computation although a rank is killed in the middle of it.

    roundel run -n 4 --keep-going examples/survivors.py

The ranks integrate 4 / (1 + x^2) from 0 to 1, which gives pi, one strip at a time. Halfway, the
last rank is killed. The others make a communicator without it, and share out its work.
`roundel run` still reports the death, and its exit status is that of the killed rank.
"""

import os
import signal
import sys

import numpy as np

import roundel

STRIPS = 20
POINTS_PER_STRIP = 100_000


def area(comm, strip):
    """The area of one strip, by the midpoint rule. Each rank takes a share of the points."""
    points = strip * POINTS_PER_STRIP + np.arange(comm.rank, POINTS_PER_STRIP, comm.size)
    width = 1 / (STRIPS * POINTS_PER_STRIP)
    x = (points + 0.5) * width
    return comm.allreduce(np.sum(4 / (1 + x * x)) * width)


def main(world):
    if world.size < 2:
        sys.exit("This example kills a rank, so it needs two or more.")
    comm, areas, failed = world, [], False
    while len(areas) < STRIPS:
        if world.rank == world.size - 1 and len(areas) == STRIPS // 2:
            print(f"Killing rank {world.rank}; the others need --keep-going to go on", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            if failed:
                comm = comm.shrink()
                # A call may have ended on some ranks and failed on others: all go back to the
                # last strip that everyone has.
                del areas[comm.allreduce(len(areas), op="min") :]
                failed = False
            areas.append(area(comm, len(areas)))
        except roundel.RankFailedError as error:
            failed, lost = True, error.rank

    np.testing.assert_allclose(sum(areas), np.pi, rtol=1e-12)
    if comm.rank == 0:
        print(f"Without rank {lost}, the other {comm.size} found pi = {sum(areas):.11f}")


if __name__ == "__main__":
    main(roundel.world())
