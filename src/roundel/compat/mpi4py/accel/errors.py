"""Give the stand-in's errors the classes of the real mpi4py."""

from __future__ import annotations

from .... import errors
from ....launch.join.mpi.library import MPI
from ..base import errors as own


class Error(MPI.Exception):
    """It has Roundel's words after MPI's name for its class."""

    words = ""

    def Get_error_string(self) -> str:
        return self.words

    def __str__(self) -> str:
        return self.words


class MismatchError(Error, errors.MismatchError):
    """Roundel's, which `except MPI.Exception` catches too."""


def real(error: own.Error) -> Error:
    name = own.Get_error_string(error.Get_error_class()).removeprefix("MPI_")
    kind = MismatchError if isinstance(error, errors.MismatchError) else Error
    made = kind(getattr(MPI, name, MPI.ERR_OTHER))
    made.words = str(error)
    return made


def revoked(rank: int) -> Error:
    made = Error(MPI.ERR_REVOKED)
    made.words = f"MPI_ERR_REVOKED: rank {rank} of COMM_WORLD has revoked the communicator"
    return made
