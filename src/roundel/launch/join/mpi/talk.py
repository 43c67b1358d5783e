"""The few MPI collectives that ranks need before they have a job.

They are polled, since MPI's own waits have no time limit, and spin on cores that other ranks need.
"""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import environment
from .library import MPI

_YIELD_FOR = 0.002
_LONGEST_PAUSE = 0.01

_abandoned: list[object] = []  # MPI can't cancel a collective, and may yet write to its buffers


def duplicate(comm: MPI.Comm) -> MPI.Intracomm:
    """A private communicator of the same ranks, on which a failure is an error and no abort."""
    private, request = comm.Idup()
    wait(request, private)
    private.Set_errhandler(MPI.ERRORS_RETURN)
    return MPI.Intracomm(private)


def allgather(comm: MPI.Intracomm, value: object, meanwhile: Callable[[], None]) -> list[Any]:
    """Every rank's value. `meanwhile` is called again and again during the wait."""
    ours = np.frombuffer(pickle.dumps(value), np.uint8)
    length, lengths = np.array([len(ours)]), np.empty(comm.size, int)
    wait(comm.Iallgather(length, lengths), length, lengths, meanwhile=meanwhile)
    joined = np.empty(lengths.sum(), np.uint8)
    wait(comm.Iallgatherv(ours, (joined, lengths.tolist())), ours, joined, meanwhile=meanwhile)
    return [pickle.loads(part.data) for part in np.split(joined, lengths.cumsum()[:-1])]


def pause(waited: float) -> None:
    """Give up the core, for the longer the longer a wait has lasted."""
    if waited < _YIELD_FOR:
        os.sched_yield()
    else:
        time.sleep(min(waited / 16, _LONGEST_PAUSE))


def wait(
    request: MPI.Request,
    *buffers: object,
    meanwhile: Callable[[], None] = lambda: None,
    pauses: bool = True,
) -> None:
    """`buffers` are those of the request."""
    began = time.monotonic()
    try:
        limit = environment.time_limit()
        while not request.Test():
            waited = time.monotonic() - began
            if limit is not None and waited > limit:
                raise TimeoutError(f"not all ranks of the MPI communicator came within {limit:g} s")
            meanwhile()
            if pauses:
                pause(waited)
    except BaseException:
        _abandoned.append((request, buffers))
        raise
