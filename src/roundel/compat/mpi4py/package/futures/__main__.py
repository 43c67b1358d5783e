"""`-m mpi4py.futures`: rank 0 runs the program, and the other ranks are its executors' workers."""

import atexit

from roundel import MPI
from roundel.compat.mpi4py.pools import executors

from ..run import run_command_line


def main() -> None:
    comm = MPI.COMM_WORLD.Dup()
    workers = executors.hire(comm, 0)
    if comm.rank == 0:
        executors.lent.append(workers)
        if workers:
            atexit.register(workers.dismiss)  # after the tasks that are still to run
        run_command_line()


if __name__ == "__main__":
    main()
