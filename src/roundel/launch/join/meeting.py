"""The one way in which processes of a machine become a job, whoever started them.

A *ticket* says where the ranks meet. It is plain data, so anything may carry it to them: a
launcher's variables, MPI, PyTorch's store or a pickle. The ticket's *leader* makes the job's
shared memory, and hands it to the others. A ticket may leave that to whichever rank comes first.

Ranks that all have the ticket call `join`, in any order. Those that must first find out who reaches
whom each enter a `Meeting`, compare notes by their own means, and then `hold` it.
"""

from __future__ import annotations

import errno
import hashlib
import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

from ...errors import RoundelError
from ...runtime.job import Job
from ...runtime.settings import new_segment
from .. import failures
from .handover import POLL_INTERVAL, UNKNOWN, Client, Server, UnreachableError

DEFAULT_TIMEOUT = 600.0  # seconds
FIRST_COMER = UNKNOWN

MakeJob = Callable[[int, int], Job]
"""Attaches to a segment's descriptor as a rank."""
Check = Callable[[Collection[int]], None]
"""Is called with the ranks that are still missing, and may raise to end the wait for them."""


class Ticket(NamedTuple):
    address: str
    size: int
    leader: int = 0
    ancestor: int | None = None
    """The process that the ranks descend from, if it is not their launcher."""


def new_ticket(size: int, *, leader: int = 0) -> Ticket:
    """A ticket that nobody can guess. Making one opens nothing, so any process may do it."""
    return Ticket(f"roundel-{os.urandom(16).hex()}", size, leader)


def ticket_named(name: str, size: int) -> Ticket:
    """The same ticket for every process of this user that gives the same arguments."""
    digest = hashlib.sha256(os.fsencode(f"{os.geteuid()} {name} {size}")).hexdigest()
    return Ticket(f"roundel-{digest[:32]}", size)


def join(
    ticket: Ticket,
    rank: int,
    timeout: float,
    make: MakeJob = Job,
    check: Check = lambda missing: None,
) -> Job:
    """Wait for the ticket's leader to come, and hold the meeting."""
    began = time.monotonic()
    while True:
        try:
            meeting = Meeting(ticket, rank, timeout)
            break
        except UnreachableError:
            pass
        check([ticket.leader])
        waited = time.monotonic() - began
        if waited > timeout:
            who = "the other ranks" if ticket.leader == FIRST_COMER else f"rank {ticket.leader}"
            raise TimeoutError(f"{who} did not join within {timeout:g} s")
        time.sleep(min(POLL_INTERVAL / 2, 0.001 + waited / 8))
    return meeting.hold(make, check)


class Meeting:
    """One rank's part. Making it raises `UnreachableError` unless the leader has made its own.

    An exception that ends its `with` block reaches the other ranks too.
    """

    def __init__(self, ticket: Ticket, rank: int, timeout: float) -> None:
        if not 0 <= rank < ticket.size:
            raise ValueError(f"a job of {ticket.size} ranks has no rank {rank}")
        self.ticket = ticket
        self._rank = rank
        self._timeout = timeout
        self._open = ExitStack()
        self._end: Server | Client
        if server := _listen(ticket, rank):
            self._end = self._open.enter_context(server)
        else:
            client = Client(ticket.address, rank, server_rank=ticket.leader, timeout=timeout)
            self._end = self._open.enter_context(client)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._open.__exit__(*exception)

    def admit(self) -> None:
        """Let in those who have come. Call it during any wait for the other ranks before `hold`."""
        if isinstance(self._end, Server):
            with suppress(OSError):  # `hold` meets it again, and tells the others
                self._end.accept()

    def hold(
        self,
        make: MakeJob = Job,
        check: Check = lambda missing: None,
        *,
        members: Sequence[int] | None = None,
    ) -> Job:
        """This rank's job, once all have attached. `members` are those that meet, if not all do."""
        job = None
        try:
            with self._open:
                if isinstance(self._end, Server):
                    members = members or range(self.ticket.size)
                    others = set(members) - {self._rank}
                    self._end.gather(others, timeout=self._timeout, check=check)
                    affinities = [self._end.affinities[rank] for rank in members]
                    segment = new_segment(len(members), self.ticket.ancestor, affinities)
                    job = make(segment, self._rank)
                    self._end.give(segment, others, timeout=self._timeout, check=check)
                else:
                    # The leader knows who is missing, so its time runs out first.
                    job = make(self._end.take(timeout=self._timeout + 1), self._rank)
        except BaseException as error:
            if job:
                job.fail(failures.reason_for(error))
            raise
        return job


def _listen(ticket: Ticket, rank: int) -> Server | None:
    """The meeting's server, if this rank leads it."""
    try:
        return Server(ticket.address, rank=rank) if ticket.leader in (rank, FIRST_COMER) else None
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
    if ticket.leader == rank:
        raise RoundelError(f"another process is already waiting as rank {rank} of this job")
    return None
