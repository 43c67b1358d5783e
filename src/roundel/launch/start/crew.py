"""The processes of a team, as their owner sees them.

The owner gives an order to all ranks, and waits for their answers. Each order has a serial number,
so an exception at any moment leaves only answers that the next order ignores. After a run that has
failed, the ranks are interrupted, *settle* until nothing is in flight, and *mend* their
communicators.
"""

from __future__ import annotations

import math
import socket
import struct
import sys
import time
from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ...errors import MismatchError, RankFailedError, RoundelError, name_ranks
from ...host.processes import current_folder
from . import call, debugger, outcome, pickling, wire
from .channel import Channel, Encoded
from .contact import Contact
from .launcher import GRACE
from .outcome import Failure
from .spawn import Spawned

_QUICK_RECOVERY = 0.5  # seconds for which a failed run's error waits for the ranks to stop
_LONGEST_RECOVERY = 10.0  # and for which the next run does
_LONGEST_FAREWELL = 5.0


class Crew:
    def __init__(self, supervisor: Spawned, ranks: int) -> None:
        self.loss: RoundelError | None = None
        """Why there can be no more runs."""
        self._ranks = ranks
        self._contact = Contact(supervisor, call.callers_streams(), debugger.read_input, self._hear)
        self._orders: dict[int, Channel] = {}
        self._serial = 0
        self._answers: dict[int, wire.Answer] = {}
        self._awaited: set[int] = set()
        self._failures: dict[int, Failure] = {}
        self._last_words: dict[int, Failure] = {}  # of ranks that have ended, or are about to
        self._is_settled = True
        self._place: tuple[list[str] | None, str | None] = list(sys.path), current_folder()

    def start(self, timeout: float | None) -> None:
        self._contact.start(wire.JobSpec(None, self._ranks, timeout))
        self._contact.follow(lambda: len(self._orders) == self._ranks or self._last_words)
        self._contact.show_output(unread=True)
        if self._last_words:
            raise outcome.first_cause(self._last_words, self._ranks).error()
        self._check_alive()

    def run(self, work: wire.Call) -> list[Any]:
        self.look()
        self._check_alive()
        if not self._is_settled and not self._recover(_LONGEST_RECOVERY):
            self._check_alive()
            raise RoundelError(
                f"an earlier run has not let go of {name_ranks(self._awaited or self._orders)}, "
                "in spite of an interrupt.\nTry again later, or call restart()."
            )
        try:
            returned, failed = self._attempt(work)
            if not self._is_settled:
                self._recover(_QUICK_RECOVERY)
        except BaseException:
            self._recover(_QUICK_RECOVERY)
            raise
        if self._contact.is_over and not failed:
            self._check_alive()
        return call.unpack(returned, failed, self._ranks)

    def look(self) -> None:
        """Learn what has happened since the last run."""
        if self.loss:
            return
        if not self._contact.is_over and self._contact.handle(0):
            self._contact.show_output(unread=True)
        if self._last_words:
            self.loss = outcome.first_cause(self._last_words, self._ranks).error()
        elif self._contact.is_over:
            self.loss = self._contact.lost()

    def stragglers(self) -> set[int]:
        """The ranks that are still in a run that has failed."""
        return set() if self._is_settled else set(self._awaited)

    def dismiss(self) -> None:
        """Let the ranks end as those of any job do, and raise what goes wrong only then."""
        self.look()
        if self.loss or not (self._is_settled or self._recover(_QUICK_RECOVERY)):
            return
        self.loss = RoundelError("its ranks have been dismissed")
        for orders in self._orders.values():
            orders.shutdown(socket.SHUT_RDWR)
        self._contact.follow(lambda: False, time.monotonic() + _LONGEST_FAREWELL)
        self._contact.show_output(unread=True, deadline=time.monotonic() + _QUICK_RECOVERY)
        if failures := {rank: each for rank, each in self._last_words.items() if each.status}:
            raise outcome.first_cause(failures, self._ranks).error()

    def close(self) -> None:
        self._contact.close()
        for orders in self._orders.values():
            orders.close()

    def _check_alive(self) -> None:
        if self._last_words or self._contact.is_over:
            self.look()
        if self.loss:
            raise unable(self.loss)

    def _attempt(self, work: wire.Call) -> tuple[dict[int, wire.Pickled], dict[int, Failure]]:
        (old_path, old_folder), path, folder = self._place, list(sys.path), current_folder()
        news = [str(each) for each in path] if path != old_path else None
        order = *work, news, folder if folder != old_folder else None
        self._contact.prompts.is_open = True
        with Encoded((self._serial + 1, order)) as encoded:
            self._is_settled = False
            if path != old_path or folder != old_folder:
                self._place = None, None  # until all ranks are known to have moved
            self._give(encoded)
        self._contact.follow(lambda: not self._awaited or self._failures)
        if self._awaited:
            self._contact.follow(lambda: not self._awaited, time.monotonic() + GRACE)
        answers, self._answers = self._answers, {}
        results, tallies, unread, needs_mending = {}, set(), bool(self._awaited), False
        for rank, answer in answers.items():
            results[rank] = answer.content
            tallies.add(answer.tally)
            unread |= answer.has_written
            needs_mending |= answer.needs_mending
        self._contact.show_output(unread=unread)
        if len(answers) == self._ranks and not self._failures:
            self._place = path, folder
            if len(tallies) > 1:
                self._failures.update((each.rank, each) for each in _laggards(answers))
                if not self._failures and _has_absentees(answers):
                    needs_mending |= not self._ask(wire.Recheck(), math.inf)
            self._is_settled = not self._failures and not needs_mending
        return results, dict(self._failures)

    def _recover(self, seconds: float) -> bool:
        """Bring the ranks to where the next run can start. False if they need longer."""
        deadline, before = time.monotonic() + seconds, None
        self._contact.prompts.refuse()
        while not self._is_settled and self._ask(wire.Settle(), deadline, interrupt=not before):
            states = [self._answers[rank].content for rank in range(self._ranks)]
            if states != before or not all(state.is_quiet for state in states):
                before = states
                continue
            calls: dict[int, int] = {}
            for answer in self._answers.values():
                for identity, count, *_ in _entries(answer.tally):
                    calls[identity] = max(count, calls.get(identity, 0))
            order = wire.Mend(
                array("Q", chain(*calls.items())).tobytes(),
                not all(state.has_world for state in states),
            )
            self._is_settled = self._ask(order, deadline)
        self._contact.show_output(unread=True, deadline=time.monotonic() + _QUICK_RECOVERY)
        return self._is_settled

    def _ask(self, order: wire.Chore, deadline: float, interrupt: bool = False) -> bool:
        """Whether all ranks have answered in time."""
        if self._last_words or time.monotonic() > deadline:
            return False
        with Encoded((self._serial + 1, order)) as encoded:
            self._give(encoded)
        if interrupt:  # after the order, so that a rank which misses the one sees the other
            self._contact.tell(wire.Interrupt())
        self._contact.follow(lambda: not self._awaited or self._last_words, deadline)
        return len(self._answers) == self._ranks

    def _give(self, order: Encoded) -> None:
        self._serial += 1
        self._answers, self._failures, self._awaited = {}, {}, set(self._orders)
        for orders in self._orders.values():
            try:  # noqa: SIM105, since `suppress` is slow
                orders.put_encoded(order)
            except ConnectionError:  # the supervisor will say how it has ended
                pass

    def _hear(self, news: Any, fds: list[int]) -> None:
        if type(news) is tuple:
            news = tuple.__new__(wire.Answer, news)
            if news.serial == self._serial:
                self._answers[news.rank] = news
                self._awaited.discard(news.rank)
                if type(news.content) is Failure:
                    self._failures[news.rank] = news.content
        elif type(news) is wire.Ready:
            self._orders[news.rank] = Channel(fds[0])
        elif type(news) in (Failure, wire.Ended):
            failure = news if type(news) is Failure else outcome.from_exit(news)
            self._failures[news.rank] = self._last_words.setdefault(news.rank, failure)
            self._awaited.discard(news.rank)


def unable(loss: RoundelError) -> RoundelError:
    """The error of each run after a team has lost a process."""
    text = f"{loss}, so this team can't run until restart() gives it new ranks"
    if not isinstance(loss, RankFailedError):
        return RoundelError(text)
    return outcome.of_inner_job(RankFailedError(text, loss.rank))


def _entries(tally: bytes) -> Iterator[tuple[int, ...]]:
    return struct.iter_unpack("5Q", tally)


def _has_absentees(answers: dict[int, wire.Answer]) -> bool:
    """Whether a communicator with calls is not open on all its members, as a grid's line may be."""
    entries = [entry for each in answers.values() for entry in _entries(each.tally)]
    present = Counter(identity for identity, *_ in entries)
    return any(calls and present[identity] < size for identity, calls, _, _, size in entries)


def _laggards(answers: dict[int, wire.Answer]) -> Iterator[Failure]:
    """A rank that only sends doesn't notice another that skips the call. The next run would."""
    first: dict[int, tuple[int, int, int]] = {}
    broken = {entry[0] for each in answers.values() for entry in _entries(each.tally) if entry[3]}
    for rank, answer in answers.items():
        for identity, calls, starts, *_ in _entries(answer.tally):
            if identity in broken:  # the program has caught an error, and stopped wherever it was
                continue
            own = calls, starts, rank
            behind, ahead = sorted([first.setdefault(identity, own), own])
            if behind[0] < ahead[0]:
                reason = f"left early, without making collective call {behind[0] + 1}, which rank "
                yield Failure(behind[2], time.monotonic(), f"{reason}{ahead[2]} made")
            elif behind[1] < ahead[1]:
                text = f"started persistent requests less often than rank {ahead[2]}"
                cause = pickling.dump_exception(MismatchError(f"rank {behind[2]} {text}"))
                yield Failure(behind[2], time.monotonic(), text, exception=cause)
