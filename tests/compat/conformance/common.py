import numpy as np
from mpi4py import MPI

MODES = ("blocking", "nonblocking", "persistent")


def data(rank, length, dtype="i8"):
    """Differs by rank and by position."""
    return (100 * (rank + 1) + np.arange(length)).astype(dtype)


def blank(length, dtype="i8"):
    return np.full(length, -1, dtype)


def call(comm, mode, name, *args, **named):
    if mode == "blocking":
        getattr(comm, name)(*args, **named)
    elif mode == "nonblocking":
        getattr(comm, f"I{name.lower()}")(*args, **named).Wait()
    else:
        request = getattr(comm, f"{name}_init")(*args, **named)
        request.Start()
        request.Wait()
        request.Free()


def failure(action, *args):
    """The kind of exception, or the name of the MPI error class."""
    try:
        action(*args)
    except MPI.Exception as error:
        return [
            n for n in dir(MPI) if n.startswith("ERR_") and getattr(MPI, n) == error.error_class
        ]
    except (KeyError, TypeError, ValueError, BufferError) as error:
        return next(k.__name__ for k in type(error).__mro__ if k.__module__ == "builtins")
    raise AssertionError(f"{action} raised nothing")


def halves(comm):
    """An inter-communicator between the even and the odd ranks."""
    local = comm.Split(comm.rank % 2)
    inter = local.Create_intercomm(0, comm, 1 - comm.rank % 2, tag=9)
    local.Free()
    return inter
