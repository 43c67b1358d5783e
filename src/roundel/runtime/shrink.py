"""Let the survivors of a failure agree on who is left."""

from __future__ import annotations

from contextlib import closing, suppress

import numpy as np

from ..engine.segment import Life
from ..errors import RankFailedError
from . import messages
from .arrays import Array
from .calls import Mode
from .faults import Code
from .group import Group

_HELLO, _PROPOSAL = range(2)


def survivors(group: Group) -> Group:
    """A group of the members that called this and were not seen to end.

    A rank is never taken for dead while it lives. So it is enough that each rank in turn tells
    all higher ranks its list, and that these adopt it: from the lowest survivor on, all agree.
    """
    job, me, size = group.job, group.index, len(group.members)
    job.engine.look_around()  # this rank may know of a death only by another's word
    lives = job.engine.lives()
    ended = [rank for rank in group.members if lives[rank] != Life.ALIVE and rank != job.rank]
    # Ranks that are still inside a collective must come out of it to join in.
    group.break_off(*((Code.GONE, ended[0]) if ended else (Code.SHRANK, job.rank)))
    group.shrinks += 1
    meeting = group.derive("shrink()", group.members, salt=("meeting", group.shrinks))
    with closing(meeting), job.supervisor.meeting(meeting):
        present = np.ones(size, bool)
        # Even an empty send may wait for its receive, so all must be under way at once.
        hellos = [
            messages.send(meeting, Mode.NONBLOCKING, present[:0], other, _HELLO)
            for other in range(size)
        ]
        for other in range(size):
            present[other] = _hear(meeting, other, _HELLO, 0) is not None
        for hello in hellos:
            with suppress(RankFailedError):
                hello.wait()
        lives = job.engine.lives()
        present &= [lives[rank] == Life.ALIVE for rank in group.members]
        present[:me] = False  # this list counts only if all of them die before they tell theirs
        for lower in range(me):
            # A death after this must not change the list: the lower rank goes on with it.
            if (proposal := _hear(meeting, lower, _PROPOSAL, size)) is not None:
                present = proposal
        for higher in range(me + 1, size):
            with suppress(RankFailedError):
                messages.send(meeting, Mode.BLOCKING, present, higher, _PROPOSAL)
    members = [rank for rank, stays in zip(group.members, present, strict=True) if stays]
    first_group = int(present[: group.setting.first_group].sum())
    if group.setting.first_group and first_group in (0, len(members)):
        raise RankFailedError(
            "all the ranks of the other group have ended", ended[0] if ended else -1
        )
    return group.derive("shrink()", members, first_group, salt=group.shrinks)


def _hear(meeting: Group, rank: int, tag: int, count: int) -> Array | None:
    flags = np.empty(count, bool)
    try:
        messages.receive(meeting, Mode.BLOCKING, flags, rank, tag)
    except RankFailedError:
        return None
    return flags
