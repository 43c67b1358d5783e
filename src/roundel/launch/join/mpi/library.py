"""The MPI library that mpi4py has loaded, described so that the engine can call it."""

from __future__ import annotations

import ctypes
import struct
from functools import cache
from typing import Any

from ....errors import RoundelError

try:
    from mpi4py import MPI as MPI
except (ImportError, RuntimeError) as error:  # RuntimeError: it finds no MPI library
    raise RoundelError(
        f"mpi4py can't load an MPI library: {error}\n"
        "Load the cluster's MPI module, or install one, as with: pip install mpich"
    ) from None

PATIENCE = 20.0
"""Seconds that MPI may keep the arrays of a call that has failed."""

# As in `rd_mpi_library`.
_FUNCTIONS = (
    "Isend",
    "Irecv",
    "Improbe",
    "Imrecv",
    "Test",
    "Cancel",
    "Test_cancelled",
    "Get_count",
    "Error_string",
    "Abort",
)
_LAYOUT = struct.Struct(f"{len(_FUNCTIONS)}P3n3q255sx")


def check_usable() -> None:
    """Raise unless this thread may call MPI now."""
    if not MPI.Is_initialized():
        raise RoundelError("MPI is not initialised yet; call MPI.Init_thread() first")
    if MPI.Is_finalized():
        raise RoundelError("MPI.Finalize() has been called, so no more ranks can meet through MPI")
    if not may_call():
        raise RoundelError("MPI's thread level lets only the thread that initialised it call it")


def may_call() -> bool:
    return MPI.Query_thread() >= MPI.THREAD_SERIALIZED or MPI.Is_thread_main()


def allows_background() -> bool:
    """Below this level, a thread of ours could run into the program's own calls to MPI."""
    return MPI.Query_thread() == MPI.THREAD_MULTIPLE


def describe(comm: MPI.Intracomm) -> bytes:
    """An `rd_mpi_library` for a route over the communicator `comm`."""
    threads = (MPI.Query_thread() >= MPI.THREAD_SERIALIZED) + allows_background()
    stuck = (
        f"Roundel is ending the job: a call failed on rank {comm.rank} in the middle of a long "
        f"message, and after {PATIENCE:g} s MPI still holds its arrays for a rank that has "
        "stopped answering.\n"
    )
    handles = map(handle_of, (comm, MPI.COMM_WORLD, MPI.BYTE))
    patience = int(PATIENCE * 1e9)
    return _LAYOUT.pack(*functions(), *handles, MPI.ANY_SOURCE, threads, patience, stuck.encode())


@cache
def functions() -> tuple[int | None, ...]:
    """Their addresses, found in the order in which the dynamic linker found them for mpi4py.

    The program's global symbols come first, among them those of a preloaded MPI or profiler. Then
    come the libraries that mpi4py's module needs.
    """
    program, module = ctypes.CDLL(None), ctypes.CDLL(MPI.__file__)
    scopes = [module] if _has_an_idle_mpi(program) else [program, module]
    symbols = [f"MPI_{name}" for name in _FUNCTIONS]
    found = [next(scope[name] for scope in scopes if hasattr(scope, name)) for name in symbols]
    return tuple(ctypes.cast(function, ctypes.c_void_p).value for function in found)


def _has_an_idle_mpi(scope: ctypes.CDLL) -> bool:
    """One that is not initialised was loaded after mpi4py, by something else."""
    initialised = ctypes.c_int(1)
    if hasattr(scope, "MPI_Initialized"):
        scope.MPI_Initialized(ctypes.byref(initialised))
    return not initialised.value


def handle_width(thing: Any) -> int:
    """The bytes of a handle: an int in MPICH, and a pointer in Open MPI."""
    return MPI._sizeof(thing)


def handle_of(thing: Any) -> int:
    """With its sign, since some calling conventions pass an int extended to a whole register."""
    kind = ctypes.c_int32 if handle_width(thing) == 4 else ctypes.c_int64
    return kind(thing.handle).value
