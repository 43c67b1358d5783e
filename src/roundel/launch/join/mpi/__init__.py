"""Meet the other ranks through MPI, which then carries the bytes between machines."""

from __future__ import annotations

from ....comm.communicator import Communicator
from ....errors import RoundelError
from ....runtime.group import Group
from ....runtime.job import Job
from . import library
from .jobs import MpiJob, mpi_jobs
from .library import MPI
from .talk import duplicate


def join_world() -> Job:
    """The job of all ranks of `MPI.COMM_WORLD`."""
    library.check_usable()
    kept = mpi_jobs()  # first, so that an exception from here on ends the whole job
    kept.add(held := MpiJob(duplicate(MPI.COMM_WORLD), is_world=True))
    return held.job


def join_beside() -> MpiJob:
    """A job of the same ranks, whose waits stand in for MPI's own. It ends as MPI does."""
    kept = mpi_jobs()
    kept.add(held := MpiJob(duplicate(MPI.COMM_WORLD), is_world=False, restless=True))
    return held


def from_mpi(comm: object, started: int) -> Communicator:
    """A communicator with a job of its own, which ends with the last one that derives from it.

    `started` is the number of ranks that Roundel's own launcher started, if any.
    """
    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"from_mpi needs an mpi4py communicator, not {type(comm).__name__}")
    library.check_usable()
    if comm == MPI.COMM_NULL:
        raise ValueError("from_mpi got MPI.COMM_NULL: this rank is not in that communicator")
    if comm == MPI.COMM_WORLD and comm.size < started:
        raise RoundelError(
            "Roundel started these ranks, so to MPI each is a job of its own, and MPI.COMM_WORLD "
            "has one rank.\nStart the program with mpiexec, or use roundel.world()."
        )
    mpi_jobs().tidy()
    if not comm.Is_inter():
        return _communicator(duplicate(comm))
    private, side = _both_groups(MPI.Intercomm(comm))
    with _communicator(private) as whole:
        return whole.intercomm(side)


def _communicator(private: MPI.Intracomm) -> Communicator:
    held = MpiJob(private, is_world=False)
    communicator = Communicator(Group.of_all(held.job, "from_mpi()"))
    held.job.after_close = mpi_jobs().tidy
    mpi_jobs().add(held)
    return communicator


def _both_groups(comm: MPI.Intercomm) -> tuple[MPI.Intracomm, bool]:
    """A private communicator with one group after the other, and whether ours is the second."""
    merged = comm.Merge()
    everyone, ours = merged.Get_group(), comm.Get_group()
    side = MPI.Group.Translate_ranks(everyone, [0], ours) == [MPI.UNDEFINED]
    private = merged.Split(0, side * merged.size + comm.rank)
    private.Set_errhandler(MPI.ERRORS_RETURN)
    for used in (everyone, ours, merged):
        used.Free()
    return MPI.Intracomm(private), side
