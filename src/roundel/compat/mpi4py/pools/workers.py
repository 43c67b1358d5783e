"""Workers as their owner sees them: the ranks of a team, or those of a communicator."""

from __future__ import annotations

import os
import queue
import select
import socket
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

from ....errors import RoundelError, summary
from ....host import sockets
from ....launch.start.team import Team
from ..communicators.comms import Intracomm
from . import worker

_LOOK_EVERY = 0.05
_LONGEST_END = 20.0


class Link(NamedTuple):
    give: Callable[[bytes], object]
    take: Callable[[], Any]


class Workers:
    """Any thread may lend an order to one that is idle."""

    def __init__(self, links: Sequence[Link]) -> None:
        self.links = links
        self._idle: queue.SimpleQueue[Link] = queue.SimpleQueue()
        self._gathering = threading.Lock()
        for link in links:
            self._idle.put(link)

    def ask_one(self, order: bytes) -> bytes:
        with self._borrowed(1) as (link,):
            link.give(order)
            answer: bytes = link.take()
            return answer

    def ask_all(self, order: bytes) -> list[bytes]:
        """They all work on it at once, so it may be collective."""
        with self._gathering, self._borrowed(len(self.links)) as links:
            for link in links:
                link.give(order)
            return [link.take() for link in links]

    def dismiss(self) -> None:
        """Each ends once it has finished its task."""
        with self._gathering, self._borrowed(len(self.links)) as links:
            for link in links:
                link.give(b"")

    @contextmanager
    def _borrowed(self, count: int) -> Iterator[list[Link]]:
        links = [self._idle.get() for _ in range(count)]
        try:
            yield links
        except (EOFError, OSError, RoundelError) as error:
            cause = self._cause(error)
            raise BrokenExecutor(f"a worker is lost: {summary(cause)}") from cause
        finally:
            for link in links:
                self._idle.put(link)

    def _cause(self, error: BaseException) -> BaseException:
        return error


def of_ranks(comm: Intracomm, root: int) -> Workers:
    """Nothing else may travel on `comm`."""
    ranks = [rank for rank in range(comm.size) if rank != root]
    return Workers([Link(partial(comm.send, dest=r), partial(comm.recv, source=r)) for r in ranks])


class Started(Workers):
    """The ranks of a new team. Its one run lasts until they are dismissed."""

    def __init__(self, count: int) -> None:
        self._outcome: Future[None] = Future()
        lines: list[Connection] = []
        address, key = f"\0roundel-pool-{os.urandom(16).hex()}", os.urandom(32)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen(count)
            arguments = count, address, key, self._outcome
            threading.Thread(target=_keep, args=arguments, name="roundel pool", daemon=True).start()
            while len(lines) < count and not self._outcome.done():
                if select.select([listener], [], [], _LOOK_EVERY)[0]:
                    lines += _admit(listener, key)
        self._end = weakref.finalize(self, _end, lines, self._outcome, os.getpid())
        if len(lines) < count:
            self._end()
            cause = self._cause(EOFError())
            raise BrokenExecutor(f"the workers could not start: {summary(cause)}") from cause
        super().__init__([Link(line.send_bytes, line.recv_bytes) for line in lines])

    def dismiss(self) -> None:
        self._end()

    def _cause(self, error: BaseException) -> BaseException:
        with suppress(TimeoutError):
            return self._outcome.exception(_LONGEST_END) or error
        return error


def _keep(count: int, address: str, key: bytes, outcome: Future[None]) -> None:
    try:
        with Team(count) as team:
            team.run(worker.serve_in_team, (address, key))
    except BaseException as error:
        outcome.set_exception(error)
    else:
        outcome.set_result(None)


def _admit(listener: socket.socket, key: bytes) -> list[Connection]:
    with listener.accept()[0] as accepted:
        if sockets.peer_user(accepted) != os.geteuid():
            return []
        accepted.setblocking(True)
        line = Connection(accepted.detach())
    try:
        deliver_challenge(line, key)
        answer_challenge(line, key)
    except Exception:  # a stranger; or a worker has died, which the team reports
        line.close()
        return []
    return [line]


def _end(lines: list[Connection], outcome: Future[None], owner: int) -> None:
    if os.getpid() != owner:
        return
    for line in lines:
        with line, suppress(OSError):
            line.send_bytes(b"")
    with suppress(TimeoutError):
        outcome.exception(_LONGEST_END)
