"""Locks in shared memory, one for each rank of a window.

A rank takes a ticket, and then receives a message from each earlier holder that it conflicts with.
So the order is fair, and a wait for a lock is like any other: it sleeps, it fails if the holder
dies, and it counts in the search for deadlocks.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ....engine.native import exchange_word
from ....engine.segment import Life
from ....errors import RankFailedError
from ....runtime.arrays import Array
from ....runtime.faults import absence
from ..communicators.comms import Intracomm

T = TypeVar("T")

FIRST_TAG = 16
"""The tags from here on are for the locks."""
_LATCH, _TICKET, _CLAIMS = range(3)
_WORDS_IN_A_LINE = 8
_YIELDS = 200


def words_for(ranks: int) -> int:
    """For each lock: its latch, its last ticket, and each rank's claim."""
    return ranks * (_CLAIMS + ranks + -(_CLAIMS + ranks) % _WORDS_IN_A_LINE)


class Locks:
    """A claim is twice its ticket, plus one if it is exclusive; or 0."""

    def __init__(self, comm: Intracomm, words: Array) -> None:
        self._comm, self._rank, self._size = comm, comm.rank, comm.size
        self._rows = list(words.reshape(self._size, -1))
        self._turn = threading.RLock()

    def latched(self, target: int, action: Callable[[], T]) -> T:
        """Do something short, while no other rank does anything latched for the same target."""
        row, mine = self._rows[target], self._rank + 1
        with self._turn:
            try:
                tries = 0
                while (holder := exchange_word(row, _LATCH, 0, mine)) not in (0, mine):
                    self._pause(holder - 1, tries := tries + 1)
                return action()
            finally:
                exchange_word(row, _LATCH, mine, 0)

    def fence(self) -> None:
        """Order this thread's loads and stores."""
        exchange_word(self._rows[self._rank], _LATCH, -1, -1)

    def acquire(self, target: int, exclusive: bool, waits: bool = True) -> bool:
        row = self._rows[target]

        def claim() -> tuple[int, list[int]]:
            earlier = [rank for rank, other in self._claims(row) if exclusive or other % 2]
            if earlier and not waits:
                return 0, []
            row[_TICKET] += 1
            own = row[_CLAIMS + self._rank] = 2 * int(row[_TICKET]) + exclusive
            return own, earlier

        try:
            own, earlier = self.latched(target, claim)
            for rank in earlier:
                heard = np.zeros(1, np.int64)
                while heard[0] != own:  # any other is for a claim that was given up
                    self._comm.Recv(heard, rank, FIRST_TAG + target)
        except BaseException as error:
            self.release(target)
            if isinstance(error, RankFailedError):
                error.add_note(f"This rank was waiting for the lock on rank {target}'s window.")
            raise
        return bool(own)

    def release(self, target: int) -> None:
        row = self._rows[target]

        def withdraw() -> list[tuple[int, int]]:
            own, row[_CLAIMS + self._rank] = int(row[_CLAIMS + self._rank]), 0
            later = [(rank, other) for rank, other in self._claims(row) if other > own > 0]
            return [(rank, other) for rank, other in later if own % 2 or other % 2]

        for rank, other in self.latched(target, withdraw):
            self._comm.Isend(np.array([other], np.int64), rank, FIRST_TAG + target)

    def _claims(self, row: Array) -> list[tuple[int, int]]:
        claims = row[_CLAIMS : _CLAIMS + self._size].tolist()
        return [(rank, claim) for rank, claim in enumerate(claims) if claim]

    def _pause(self, holder: int, tries: int) -> None:
        if tries < _YIELDS:
            os.sched_yield()
            return
        group = self._comm._impl.group
        group.job.engine.look_around()
        if group.job.engine.lives()[member := group.members[holder]] > Life.FINISHED:
            text = f"{absence(member, group)}, in the middle of an atomic call on a window"
            raise RankFailedError(text, member)
        time.sleep(0.0002)
