"""`roundel.world()` and `roundel.from_mpi()`: this process's way into a job."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from ...errors import RoundelError
from . import ending, environment

if TYPE_CHECKING:
    from ...comm.communicator import Communicator
    from ...runtime.job import Job


class Assignment(NamedTuple):
    """What Roundel's own launcher gave this process."""

    segment: int
    rank: int
    size: int
    timeout: float | None
    recording: int | None = None


_lock = threading.RLock()
_assignment: Assignment | None = None
_job: Job | None = None
_world: Communicator | None = None
_parents_jobs: list[Job] = []  # kept, so that a fork never takes them apart


def world() -> Communicator:
    """The communicator of all ranks of this job; the same object at every call.

    The ranks are those that `roundel run`, `roundel.run`, mpiexec, srun or torchrun started. Under
    the last three, the first call waits until every rank has made it. A process that no launcher
    started, such as a rank's own child, is a world of one rank.
    """
    from ...comm.communicator import Communicator
    from ...runtime.group import Group

    global _world
    with _lock:
        if _world is None:
            _world = Communicator(Group.of_all(world_job(), "world"))
        return _world


def renew(identity: int) -> Communicator:
    """Give a team's rank a new world, after a function has closed the old one on some rank."""
    from ...comm.communicator import Communicator
    from ...runtime.group import Group

    global _world
    job = world_job()
    _world = Communicator(Group(job, identity, range(job.size), "world"))
    return _world


def world_job() -> Job:
    """The job behind `world()`, which this joins if need be."""
    global _job
    with _lock:
        if _job is None:
            _job = _attach(_assignment) if _assignment else _join()
        return _job


def from_mpi(comm: Any) -> Communicator:
    """A Roundel communicator of the ranks of an mpi4py communicator. All of them must call it."""
    _need_mpi4py("roundel.from_mpi was called")
    from . import mpi

    return mpi.from_mpi(comm, _assignment.size if _assignment else 0)


def assign(assignment: Assignment) -> None:
    global _assignment
    _assignment = assignment
    environment.hide_from_children()


def current_assignment() -> Assignment | None:
    return _assignment


def current_job() -> Job | None:
    return _job


def fail(reason: str) -> None:
    """Tell the other ranks that this one has failed, whether it has attached or not."""
    if _job:
        _job.fail(reason)
    elif _assignment:
        from ...engine.segment import report_death

        report_death(_assignment.segment, _assignment.rank, reason)


def _attach(assignment: Assignment) -> Job:
    from ...runtime.job import Job

    job = Job(assignment.segment, assignment.rank, timeout=assignment.timeout)
    if assignment.recording is not None:
        from ...runtime.trace import Recorder

        Recorder(job, assignment.recording)
    return job


def _join() -> Job:
    from . import local

    start = environment.detect()
    if environment.wants_mpi():
        job = _join_through_mpi(start, "ROUNDEL_ROUTE=mpi is set")
    elif start is None or start.size == 1:
        job = local.alone(start)
    elif start.obstacle is None:
        job = local.on_this_machine(start)
        if start.serves_mpi:
            job.nudge_others = _nudge_mpi
    else:
        job = _join_through_mpi(start, start.obstacle)
    environment.hide_from_children()
    ending.end_with_process(job)
    return job


def _nudge_mpi() -> bool:
    """A peer may be inside an MPI call that ends only if this rank's MPI moves on."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not hasattr(mpi, "get_vendor") or mpi.get_vendor()[0] == "Roundel":
        return False
    if not mpi.Is_initialized() or mpi.Is_finalized() or not mpi.Is_thread_main():
        return False
    if mpi.Query_thread() == mpi.THREAD_SERIALIZED and threading.active_count() > 1:
        return False  # another thread may be inside MPI
    for _ in range(32):  # each probe that finds nothing advances all transfers a little
        mpi.COMM_WORLD.Iprobe(tag=32767)
    return True


def _join_through_mpi(start: environment.Start | None, why: str) -> Job:
    if start and not start.serves_mpi and start.size != 1:
        raise RoundelError(
            f"{why}, so the ranks must meet through MPI, which {start.launcher} does not set up.\n"
            "Start the job with mpiexec or srun."
        )
    _need_mpi4py(why)
    from . import mpi

    job = mpi.join_world()
    if start and (start.size not in (None, job.size) or start.rank >= job.size):
        job.fail("found another number of ranks in MPI than the launcher had started")
        started = start.size or f"at least {start.rank + 1}"
        raise RoundelError(
            f"{start.launcher} started {started} ranks, but MPI sees {job.size}.\n"
            "Use the launcher of the MPI library that mpi4py loads."
        )
    return job


def _need_mpi4py(why: str) -> None:
    try:
        missing = find_spec("mpi4py") is None
    except ValueError:  # imported already, though not from a file
        missing = False
    if missing:
        raise RoundelError(
            f"{why}, and that needs mpi4py, which is not installed.\n"
            "Install it with: pip install mpi4py"
        )
    with suppress(ImportError, RuntimeError):  # mpi/library.py says what is wrong
        import_module("mpi4py.MPI")  # first, since roundel.accel then imports that folder too


def _forget_in_fork() -> None:
    global _lock, _assignment, _job, _world
    if _job:
        _parents_jobs.append(_job)
    elif _assignment:
        os.close(_assignment.segment)
    _lock, _assignment, _job, _world = threading.RLock(), None, None, None


os.register_at_fork(after_in_child=_forget_in_fork)
