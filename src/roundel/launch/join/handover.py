"""Hand a descriptor to other processes of this user on this machine.

    with Host() as host:                       with Taker(address, rank) as taker:
        publish(host.address)                      job = Job(taker.take(), rank)
        host.give(fd, ranks)

Both blocks end only when every taker has finished its own, so a death at any moment is seen either
here or, once all have attached, by the engine. Making a `Taker` doesn't wait for the host to call
`give`, so ranks can first find out who reaches whom.

The address is an abstract Unix socket: it is in no file system, and goes with its process. Anyone
may connect to one or bind one, so each side asks the kernel which user the other is.
"""

from __future__ import annotations

import json
import os
import select
import socket
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, Self

from ...errors import RankFailedError, RoundelError
from ...host import sockets
from ...runtime.faults import name_ranks
from ...version import __version__

POLL_INTERVAL = 0.1
_LARGEST_MESSAGE = 1 << 14


class UnreachableError(RoundelError):
    """No host is at this address, as seen from this machine or container."""


class Host:
    """Offers a descriptor at `address`, by default a fresh random one."""

    def __init__(self, address: str | None = None, *, rank: int = 0) -> None:
        self.address = address or f"roundel-{os.urandom(16).hex()}"
        self._rank = rank
        self._strangers: dict[int, socket.socket] = {}  # connected, but yet to say who they are
        self._takers: dict[int, socket.socket] = {}
        self._listener = _new_socket()
        try:
            self._listener.bind(f"\0{self.address}")
            self._listener.listen(socket.SOMAXCONN)
        except OSError:
            self._listener.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if error is not None:
            self._refuse_all(error)
        self.close()

    def close(self) -> None:
        for line in (self._listener, *self._strangers.values(), *self._takers.values()):
            line.close()

    def give(
        self,
        fd: int,
        ranks: Iterable[int],
        *,
        timeout: float | None = None,
        check: Callable[[Collection[int]], None] = lambda missing: None,
    ) -> None:
        """Wait for a taker with each of these ranks, and give them all a copy of `fd`.

        `check(missing)` is called during the wait, and may raise to end it.
        """
        deadline = _deadline(timeout)
        missing = set(ranks)
        while missing:
            self._admit(missing)
            check(missing)
            if missing and time.monotonic() > deadline:
                raise TimeoutError(f"{name_ranks(missing)} did not join within {timeout:g} s")
        self._listener.close()  # the same processes may soon meet at this address again
        for line in self._takers.values():
            _send(line, {}, fd)
        deadline = _deadline(timeout)
        for rank, line in self._takers.items():
            _receive(line, rank, deadline)
        for line in self._takers.values():
            _send(line, {})

    def _admit(self, missing: set[int]) -> None:
        takers = {line.fileno(): rank for rank, line in self._takers.items()}
        for fd in _readable([self._listener.fileno(), *self._strangers, *takers], POLL_INTERVAL):
            if fd in takers:
                raise _left(takers[fd])
            if fd in self._strangers:
                self._greet(self._strangers.pop(fd), missing)
            else:
                self._accept()

    def _accept(self) -> None:
        line, _ = self._listener.accept()
        if sockets.peer_user(line) == os.geteuid():
            self._strangers[line.fileno()] = line
        else:
            line.close()

    def _greet(self, line: socket.socket, missing: set[int]) -> None:
        try:
            hello = json.loads(line.recv(_LARGEST_MESSAGE))
            rank, version = int(hello["rank"]), hello["version"]
        except (ConnectionError, ValueError, KeyError, TypeError):
            line.close()
            return
        if rank not in missing:
            _send(line, {"error": f"the job has no free place for a rank {rank}"})
            line.close()
            return
        missing.remove(rank)
        self._takers[rank] = line
        if version != __version__:
            raise RoundelError(
                f"rank {rank} has Roundel {version}, but rank {self._rank} has {__version__}"
            )

    def _refuse_all(self, error: BaseException) -> None:
        with suppress(OSError, ValueError):  # the listener may be closed already
            for _ in range(socket.SOMAXCONN):
                if not _readable([self._listener.fileno()], 0):
                    break
                self._accept()
        for line in (*self._strangers.values(), *self._takers.values()):
            _send(line, _describe(error, self._rank))


class Taker:
    """Connects to a host, or raises `UnreachableError`."""

    def __init__(self, address: str, rank: int, *, host_rank: int = 0) -> None:
        self._rank = rank
        self._host_rank = host_rank
        self._timeout: float | None = None
        self._taken = False
        self._line = _new_socket()
        try:
            self._connect(address)
        except BaseException:
            self._line.close()
            raise

    def _connect(self, address: str) -> None:
        try:
            self._line.connect(f"\0{address}")
        except ConnectionError:
            raise UnreachableError(f"rank {self._host_rank} can't be reached from here") from None
        if (user := sockets.peer_user(self._line)) != os.geteuid():
            raise PermissionError(f"the job's address is held by a process of another user, {user}")
        _send(self._line, {"rank": self._rank, "version": __version__})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        with self._line:
            if error is not None:
                _send(self._line, _describe(error, self._rank))
            elif self._taken:
                _send(self._line, {})
                _receive(self._line, self._host_rank, _deadline(self._timeout))

    def close(self) -> None:
        self._line.close()

    def take(self, *, timeout: float | None = None) -> int:
        """Wait until all takers are there, and return the descriptor, which closes on exec."""
        self._timeout = timeout
        fds = _receive(self._line, self._host_rank, _deadline(timeout))
        if not fds:
            raise OSError("no free descriptor was left for the job's shared memory")
        os.set_inheritable(fds[0], False)
        self._taken = True
        return fds[0]


def _new_socket() -> socket.socket:
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    line.settimeout(None)  # whatever default the program has set
    return line


def _deadline(timeout: float | None) -> float:
    return float("inf") if timeout is None else time.monotonic() + timeout


def _readable(fds: Iterable[int], seconds: float) -> list[int]:
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return [fd for fd, _ in poll.poll(1000 * seconds)]


def _send(line: socket.socket, message: dict[str, Any], *fds: int) -> None:
    with suppress(ConnectionError):  # the next receive reports a peer that has gone
        sockets.send(line, json.dumps(message).encode(), fds)


def _receive(line: socket.socket, peer: int, deadline: float) -> list[int]:
    """Wait for a peer's next message. Raise its error, or return the descriptors that it sent."""
    while not _readable([line.fileno()], POLL_INTERVAL):
        if time.monotonic() > deadline:
            raise TimeoutError(f"rank {peer} did not answer while the ranks were joining")
    try:
        data, fds, _, _ = socket.recv_fds(line, _LARGEST_MESSAGE, 1)
    except ConnectionResetError:  # it left a message of ours unread; its own may still be queued
        return _receive(line, peer, deadline)
    if not data:
        raise _left(peer)
    message = json.loads(data)
    if "error" not in message:
        return fds
    if "rank" in message:
        raise RankFailedError(message["error"], message["rank"])
    raise (TimeoutError if message.get("late") else RoundelError)(message["error"])


def _left(rank: int) -> RankFailedError:
    return RankFailedError(f"rank {rank} ended while the ranks were joining", rank)


def _describe(error: BaseException, rank: int) -> dict[str, Any]:
    text = str(error)[:1000]
    if isinstance(error, RankFailedError):
        return {"error": text, "rank": error.rank}
    if isinstance(error, RoundelError | TimeoutError):
        return {"error": text, "late": isinstance(error, TimeoutError)}
    reason = f"raised {type(error).__name__} while the ranks were joining: {text}"
    return {"error": f"rank {rank} {reason}", "rank": rank}
