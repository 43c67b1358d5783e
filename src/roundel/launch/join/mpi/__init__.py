"""Meet the other ranks through MPI, which then carries the bytes between machines."""

from __future__ import annotations

from ....comm.communicator import Communicator
from ....engine.segment import Segment
from ....errors import RoundelError
from ....runtime.job import Job
from ..world import current_seat
from . import library
from .jobs import Lease, leases
from .library import MPI
from .talk import duplicate


def join_world() -> Job:
    """The job of all ranks of `MPI.COMM_WORLD`."""
    library.check_usable()
    kept = leases()  # first, so that an exception from here on ends the whole job
    kept.add(lease := Lease(duplicate(MPI.COMM_WORLD), guest=False))
    return lease.job


def from_mpi(comm: object) -> Communicator:
    """A communicator with a job of its own, which ends with the last one that derives from it."""
    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"from_mpi needs an mpi4py communicator, not {type(comm).__name__}")
    library.check_usable()
    if comm == MPI.COMM_NULL:
        raise ValueError("from_mpi got MPI.COMM_NULL: this rank is not in that communicator")
    seat = current_seat()
    if seat and comm == MPI.COMM_WORLD and comm.size < Segment(seat.segment).layout.ranks:
        raise RoundelError(
            "Roundel started these ranks, so to MPI each is a job of its own, and MPI.COMM_WORLD "
            "has one rank.\nStart the program with mpiexec, or use roundel.world()."
        )
    leases().tidy()
    if not comm.Is_inter():
        return _guest(duplicate(comm))
    line, side = _both_groups(MPI.Intercomm(comm))
    with _guest(line) as whole:
        return whole.intercomm(side)


def _guest(line: MPI.Intracomm) -> Communicator:
    lease = Lease(line, guest=True)
    lease.job.world.name = "from_mpi()"
    communicator = Communicator(lease.job.world)
    del lease.job.world  # only the caller keeps it open
    lease.job.after_close = leases().tidy
    leases().add(lease)
    return communicator


def _both_groups(comm: MPI.Intercomm) -> tuple[MPI.Intracomm, bool]:
    """A private communicator with one group after the other, and whether ours is the second."""
    merged = comm.Merge()
    everyone, ours = merged.Get_group(), comm.Get_group()
    side = MPI.Group.Translate_ranks(everyone, [0], ours) == [MPI.UNDEFINED]
    line = merged.Split(0, side * merged.size + comm.rank)
    line.Set_errhandler(MPI.ERRORS_RETURN)
    for used in (everyone, ours, merged):
        used.Free()
    return MPI.Intracomm(line), side
