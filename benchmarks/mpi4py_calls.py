"""Time calls of an mpi4py program on 2 ranks, to compare the stand-in with the real package.

    roundel run -n 2 --mpi4py benchmarks/mpi4py_calls.py
    mpiexec -n 2 python benchmarks/mpi4py_calls.py

Each figure is the median of 9 batches, in microseconds per call, on the slower rank.
"""

import statistics
import time

import numpy as np
from mpi4py import MPI

BATCHES, BATCH_SECONDS = 9, 0.02
BLOCKS = {"8 B": 8, "1 KiB": 1 << 10, "32 KiB": 32 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}

comm = MPI.COMM_WORLD
other = 1 - comm.rank


def seconds_per_call(call, repeats):
    comm.Barrier()
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    return comm.allreduce((time.perf_counter() - began) / repeats, MPI.MAX)


def microseconds(call):
    call()
    repeats = max(1, int(BATCH_SECONDS / seconds_per_call(call, 3)))
    return 1e6 * statistics.median(seconds_per_call(call, repeats) for _ in range(BATCHES))


def calls(nbytes):
    x, out = np.ones((2, nbytes // 4), np.float32)
    both, both_out = np.ones((2, nbytes // 2), np.float32)
    counts, typed = [len(x)] * 2, [[array, MPI.FLOAT] for array in (x, out)]
    return {
        "Allreduce": lambda: comm.Allreduce(x, out),
        "Allgather": lambda: comm.Allgather(x, both_out),
        "Alltoall": lambda: comm.Alltoall(both, both_out),
        "Allreduce, typed": lambda: comm.Allreduce(*typed),
        "Alltoallv": lambda: comm.Alltoallv([both, counts], [both_out, counts]),
        "Sendrecv": lambda: comm.Sendrecv(x, other, 0, out, other),
        "Irecv, Isend": lambda: MPI.Request.Waitall([comm.Irecv(out, other), comm.Isend(x, other)]),
    }


def main():
    if comm.size != 2:
        raise SystemExit("this benchmark takes 2 ranks")
    rows = {MPI.get_vendor()[0]: list(BLOCKS)}
    for nbytes in BLOCKS.values():
        for name, call in calls(nbytes).items():
            rows.setdefault(name, []).append(f"{microseconds(call):,.1f}")
    if comm.rank == 0:
        for name, cells in rows.items():
            print(f"{name:18}" + "".join(f"{cell:>10}" for cell in cells))


if __name__ == "__main__":
    main()
