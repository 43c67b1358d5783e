"""Hand a descriptor to other processes of this user on this machine.

    with Server(address) as server:            with Client(address, rank) as client:
        server.give(fd, ranks)                     use(client.take())

Both blocks end only when every client has finished its own, so a death at any moment is seen either
here or, once all have attached, by the engine. Making a `Client` doesn't wait for `give`, so ranks
can first find out who reaches whom. The kernel queues only so many connections, though, so a server
that waits for something else meanwhile must keep calling `accept`.

The address is an abstract Unix socket: it is in no file system, and goes with its process. Anyone
may connect to one or bind one, so each side asks the kernel which user the other is.
"""

from __future__ import annotations

import errno
import json
import math
import os
import select
import socket
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, Self

from ...errors import RankFailedError, RoundelError, name_ranks
from ...host import cpu, identity, sockets
from ...version import __version__

POLL_INTERVAL = 0.1
_BACKLOG = 4096  # the kernel may allow less; `socket.SOMAXCONN` is 128 in portable builds
_RETRY_INTERVAL = 0.01
_LARGEST_MESSAGE = 1 << 14
_AFTER_A_MISTAKE = 5.0  # seconds that missing ranks are still awaited once one was turned away

UNKNOWN = -1
"""For a server's rank: the client asks for it."""


class UnreachableError(RoundelError):
    """No server is at this address, as seen from this machine or container."""


class TurnedAwayError(RoundelError):
    """The server has no place for this client, and goes on without it."""


class Server:
    """Offers a descriptor at `address`."""

    def __init__(self, address: str, *, rank: int = 0) -> None:
        self._rank = rank
        self.affinities = {rank: cpu.affinity()}
        """The cores that each rank may run on."""
        self._strangers: dict[int, socket.socket] = {}  # connected, but yet to say who they are
        self._clients: dict[int, socket.socket] = {}
        self._processes = {_this_process(): rank}
        self._limit: tuple[float, float | None] = math.inf, None  # a deadline, and its time-out
        self._mistake = ""
        self._listener = _new_socket()
        try:
            self._listener.bind(f"\0{address}")
            self._listener.listen(_BACKLOG)
        except OSError:
            self._listener.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if error is not None:
            self._refuse_all(error)
        for connection in (self._listener, *self._strangers.values(), *self._clients.values()):
            connection.close()

    def accept(self) -> None:
        """Empty the kernel's queue of connections, without waiting."""
        for _ in range(_BACKLOG):  # a bound, since strangers may keep coming
            if self._listener.fileno() < 0 or not _readable([self._listener.fileno()], 0):
                return
            connection, _ = self._listener.accept()
            if sockets.peer_user(connection) == os.geteuid():
                self._strangers[connection.fileno()] = connection
            else:
                connection.close()

    def give(
        self,
        fd: int,
        ranks: Iterable[int],
        *,
        timeout: float | None = None,
        check: Callable[[Collection[int]], None] = lambda missing: None,
    ) -> None:
        """Wait for a client with each of these ranks, and give them all a copy of `fd`.

        `check(missing)` is called during the wait, and may raise to end it.
        """
        self.gather(ranks, timeout=timeout, check=check)
        self._listener.close()  # the same processes may soon meet at this address again
        for connection in self._clients.values():
            _send(connection, {}, fd)
        deadline = _deadline(timeout)
        for rank, connection in self._clients.items():
            _receive(connection, rank, deadline)
        for connection in self._clients.values():
            _send(connection, {})

    def gather(
        self,
        ranks: Iterable[int],
        *,
        timeout: float | None = None,
        check: Callable[[Collection[int]], None] = lambda missing: None,
    ) -> None:
        """Only the wait of `give`. Afterwards `affinities` has these ranks."""
        self._limit = _deadline(timeout), timeout
        missing = set(ranks) - self._clients.keys()
        while missing:
            self._admit(missing)
            check(missing)
            deadline, limit = self._limit
            if missing and time.monotonic() > deadline:
                why = f", and {self._mistake}" if self._mistake else f" within {limit:g} s"
                raise TimeoutError(f"{name_ranks(missing)} did not join{why}")

    def _admit(self, missing: set[int]) -> None:
        clients = {connection.fileno(): rank for rank, connection in self._clients.items()}
        for fd in _readable([self._listener.fileno(), *self._strangers, *clients], POLL_INTERVAL):
            if fd in clients:
                raise _left(clients[fd])
            if fd in self._strangers:
                self._greet(self._strangers.pop(fd), missing)
            else:
                self.accept()

    def _greet(self, connection: socket.socket, missing: set[int]) -> None:
        try:
            hello = json.loads(connection.recv(_LARGEST_MESSAGE))
            rank, version = int(hello["rank"]), hello["version"]
            mask = int(hello.get("cores", "0"), 16)
        except (ConnectionError, ValueError, KeyError, TypeError):
            connection.close()
            return
        if mistake := self._objection(rank, hello.get("process"), missing):
            _send(connection, {"error": mistake, "turned away": True})
            connection.close()
            if hello.get("process"):
                self._mistake = mistake
                self._shorten(_AFTER_A_MISTAKE)
            return
        missing.remove(rank)
        self._clients[rank] = connection
        cores = frozenset(core for core in range(mask.bit_length()) if mask >> core & 1)
        self.affinities[rank] = cores or cpu.affinity()
        if hello.get("process"):
            self._processes[hello["process"]] = rank
            self._shorten(hello["timeout"])
            _send(connection, {"server": self._rank})
        if version != __version__:
            raise RoundelError(
                f"rank {rank} has Roundel {version}, but rank {self._rank} has {__version__}"
            )

    def _objection(self, rank: int, process: str | None, missing: set[int]) -> str | None:
        if rank in (self._rank, *self._clients):
            return f"rank {rank} is taken twice: two workers have joined with that number"
        if process and process in self._processes:
            both = name_ranks([rank, self._processes[process]])
            return f"{both} are in one process, but each rank needs a process of its own"
        return None if rank in missing else f"the job has no free place for a rank {rank}"

    def _shorten(self, timeout: float | None) -> None:
        if _deadline(timeout) < self._limit[0]:
            self._limit = _deadline(timeout), timeout

    def _refuse_all(self, error: BaseException) -> None:
        with suppress(OSError):
            self.accept()
        for connection in (*self._strangers.values(), *self._clients.values()):
            _send(connection, _describe(error, self._rank))


class Client:
    """Connects to a server, or raises `UnreachableError`.

    One that doesn't know the server's rank waits until the server has begun to `give`.
    """

    def __init__(
        self, address: str, rank: int, *, server_rank: int = 0, timeout: float | None = None
    ) -> None:
        self._rank = rank
        self._server_rank = server_rank
        self._timeout: float | None = None
        self._taken = False
        self._connection = _new_socket()
        try:
            self._connect(address, _deadline(timeout))
            self._introduce(timeout)
        except BaseException:
            self._connection.close()
            raise

    def _connect(self, address: str, deadline: float) -> None:
        self._connection.setblocking(False)
        while code := self._connection.connect_ex(f"\0{address}"):
            if code == errno.ECONNREFUSED:
                raise UnreachableError(f"rank {self._server_rank} can't be reached from here")
            if code != errno.EAGAIN:
                raise OSError(code, os.strerror(code))
            if time.monotonic() > deadline:
                raise _silent(self._server_rank)
            time.sleep(_RETRY_INTERVAL)  # the server is there, but its queue is full
        self._connection.setblocking(True)
        if (user := sockets.peer_user(self._connection)) != os.geteuid():
            raise PermissionError(f"the job's address is held by a process of another user, {user}")

    def _introduce(self, timeout: float | None) -> None:
        cores = f"{sum(1 << core for core in cpu.affinity()):x}"
        hello = {"rank": self._rank, "version": __version__, "cores": cores}
        if self._server_rank != UNKNOWN:
            return _send(self._connection, hello)
        _send(self._connection, hello | {"process": _this_process(), "timeout": timeout})
        try:
            answer, _ = _receive(self._connection, UNKNOWN, _deadline(timeout))
        except RankFailedError as error:
            if error.rank != UNKNOWN:
                raise
            raise UnreachableError("the server has left") from None
        self._server_rank = answer["server"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        with self._connection:
            if error is not None:
                _send(self._connection, _describe(error, self._rank))
            elif self._taken:
                _send(self._connection, {})
                _receive(self._connection, self._server_rank, _deadline(self._timeout))

    def take(self, *, timeout: float | None = None) -> int:
        """Wait until all clients are there, and return the descriptor, which closes on exec."""
        self._timeout = timeout
        _, fds = _receive(self._connection, self._server_rank, _deadline(timeout))
        if not fds:
            raise OSError("no free descriptor was left for the job's shared memory")
        os.set_inheritable(fds[0], False)
        self._taken = True
        return fds[0]


def _new_socket() -> socket.socket:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.settimeout(None)  # whatever default the program has set
    return connection


def _this_process() -> str:
    """Process ids alone may repeat between containers."""
    return f"{os.getpid()} {identity.namespace('pid')}"


def _deadline(timeout: float | None) -> float:
    return float("inf") if timeout is None else time.monotonic() + timeout


def _readable(fds: Iterable[int], seconds: float) -> list[int]:
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return [fd for fd, _ in poll.poll(1000 * seconds)]


def _send(connection: socket.socket, message: dict[str, Any], *fds: int) -> None:
    with suppress(ConnectionError):  # the next receive reports a peer that has gone
        sockets.send(connection, json.dumps(message).encode(), fds)


def _receive(connection: socket.socket, peer: int, deadline: float) -> tuple[Any, list[int]]:
    """Wait for a peer's next message. Raise its error, or return it with its descriptors."""
    while not _readable([connection.fileno()], POLL_INTERVAL):
        if time.monotonic() > deadline:
            raise _silent(peer)
    try:
        data, fds, _, _ = socket.recv_fds(connection, _LARGEST_MESSAGE, 1)
    except ConnectionResetError:  # it left a message of ours unread; its own may still be queued
        return _receive(connection, peer, deadline)
    if not data:
        raise _left(peer)
    message = json.loads(data)
    if "error" not in message:
        return message, fds
    if "turned away" in message:
        raise TurnedAwayError(message["error"])
    if "rank" in message:
        raise RankFailedError(message["error"], message["rank"])
    raise (TimeoutError if message.get("late") else RoundelError)(message["error"])


def _silent(rank: int) -> TimeoutError:
    who = "the first rank to come" if rank == UNKNOWN else f"rank {rank}"
    return TimeoutError(f"{who} did not answer while the ranks were joining")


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
