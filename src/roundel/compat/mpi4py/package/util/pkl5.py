"""Communicators whose messages leave large buffers out of the pickle, and send them as they lie.

The collectives of every communicator do that already.
"""

from __future__ import annotations

from roundel import MPI
from roundel.compat.mpi4py.messages.objects import OutOfBand
from roundel.MPI import (
    ANY_SOURCE,
    ANY_TAG,
    PROC_NULL,
    ROOT,
    Message,
    Pickle,
    Request,
    Status,
    pickle,
)

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "PROC_NULL",
    "ROOT",
    "Comm",
    "Intercomm",
    "Intracomm",
    "Message",
    "Pickle",
    "Request",
    "Status",
    "pickle",
]


class Comm(OutOfBand, MPI.Comm):
    pass


class Intracomm(Comm, MPI.Intracomm):
    pass


class Intercomm(Comm, MPI.Intercomm):
    pass
