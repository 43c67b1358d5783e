"""`roundel.invite` and `roundel.join`: make ranks of processes that someone else has started."""

from __future__ import annotations

import math
import operator
import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ...errors import RoundelError
from ...host import identity, processes
from .. import failures
from ..arguments import check_ranks, check_timeout
from . import environment, ledger
from .ledger import Use

if TYPE_CHECKING:
    from ...comm.communicator import Communicator
    from ...runtime.job import Job

_ANOTHER = "A ticket is good for one meeting, so call roundel.invite again."


@dataclass(frozen=True, repr=False)
class Invitation:
    """The ticket that users hold: where a meeting is, and who can come to it."""

    address: str
    ranks: int
    entry: ledger.Entry
    user: int
    host: str
    kernel: str
    network: str

    def __repr__(self) -> str:
        return f"<ticket for {self.ranks} rank{'s' * (self.ranks != 1)} on {self.host}>"


class _Blocks(threading.local):
    open = 0  # the `with` blocks of `join` that this thread is in


_blocks = _Blocks()


def invite(ranks: int) -> Invitation:
    """A ticket with which `ranks` processes of this user on this machine can `join` each other.

    It can be pickled, and is good for one meeting. The caller need not be one of the ranks.
    """
    ranks, address = check_ranks(ranks), f"roundel-{os.urandom(16).hex()}"
    place = identity.name(), identity.boot_id(), identity.namespace("net")
    return Invitation(address, ranks, ledger.new_entry(), os.geteuid(), *place)


@contextmanager
def join(ticket: Invitation, rank: int, timeout: float | None = 60) -> Iterator[Communicator]:
    """Be `rank` of a ticket's meeting for the length of a `with` block, which gets a communicator.

    Entering waits up to `timeout` seconds for all ranks to come. Leaving waits for them to leave.
    Leaving by an exception doesn't, and gives those that need this rank `RankFailedError`.
    """
    from ...comm.communicator import Communicator
    from ...runtime.group import Group
    from ...runtime.supervisor import Retired

    _check_ticket(ticket)
    job = _meet(ticket, _checked_rank(rank, ticket.ranks), check_timeout(timeout) or math.inf)
    _blocks.open += 1
    try:
        # A name keeps it open, so that an exception and not its closing is what the others see.
        comm = Communicator(Group.of_all(job, "join()"))
        yield comm
        # Ranks that leave several meetings in different orders must not wait for each other.
        job.finish(linger=_blocks.open == 1)
    except BaseException as error:
        job.fail(failures.reason_for(error))
        raise
    finally:
        _blocks.open -= 1
        # The two refer to each other, and a worker's descriptors can't wait for the collector.
        job.supervisor = Retired()  # type: ignore[assignment]


def _meet(ticket: Invitation, rank: int, timeout: float) -> Job:
    from ...runtime.job import Job
    from . import meeting
    from .handover import TurnedAwayError

    def check(missing: Collection[int]) -> None:
        if missing:
            _check_unused(ticket)
        else:  # before the address is free again, for one who comes too late
            ledger.write(ticket.entry, Use.MET)

    _check_unused(ticket)
    inviter = ticket.entry.pid
    is_ancestor = any(each.pid == inviter for each in processes.ancestors())
    where = meeting.Ticket(
        ticket.address, ticket.ranks, meeting.FIRST_COMER, inviter if is_ancestor else None
    )
    make = partial(Job, timeout=environment.time_limit())
    try:
        job = meeting.join(where, rank, timeout, make, check)
    except TurnedAwayError as error:
        raise RoundelError(str(error)) from None
    except BaseException as error:
        if is_late := isinstance(error, TimeoutError):
            error.add_note(f"All {ticket.ranks} ranks must run at once, each in its own process.")
        if not ledger.read(ticket.entry):
            ledger.write(ticket.entry, Use.TIMED_OUT if is_late else Use.FAILED)
        raise
    ledger.write(ticket.entry, Use.MET)
    return job


def _check_ticket(ticket: Invitation) -> None:
    if not isinstance(ticket, Invitation):
        raise TypeError(f"ticket must come from roundel.invite, not be {type(ticket).__name__}")
    if ticket.kernel != identity.boot_id():
        raise RoundelError(
            f"this worker is on another machine, {identity.name()}, than the ticket was made on, "
            f"{ticket.host}.\nRanks on several machines need mpiexec or srun."
        )
    network = identity.namespace("net")
    if network and ticket.network and network != ticket.network:
        raise RoundelError(
            "this worker is in another network namespace than the ticket was made in, as in "
            "another container, and that counts as another machine"
        )
    if ticket.user != os.geteuid():
        raise PermissionError(
            f"the ticket is of another user, {ticket.user}, and this worker runs as {os.geteuid()}"
        )


def _checked_rank(rank: int, ranks: int) -> int:
    if isinstance(rank, bool) or not hasattr(rank, "__index__"):
        raise TypeError(f"rank must be a whole number, not {rank!r}")
    if not 0 <= rank < ranks:
        raise ValueError(f"rank is {rank}, but the ticket's ranks are 0 to {ranks - 1}")
    return operator.index(rank)


def _check_unused(ticket: Invitation) -> None:
    match ledger.read(ticket.entry):
        case Use.MET:
            raise RoundelError(
                f"this ticket has been used: all its ranks are taken, and have met.\n{_ANOTHER}"
            )
        case Use.TIMED_OUT:
            raise TimeoutError(
                f"this ticket has been used: its meeting timed out without this rank.\n{_ANOTHER}"
            )
        case Use.FAILED:
            raise RoundelError(f"this ticket has been used, for a meeting that failed.\n{_ANOTHER}")
