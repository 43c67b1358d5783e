"""One array for each machine, which all its ranks map.

It is a nameless file of its own, which the kernel frees with its last mapping. A machine's first
rank makes it, and passes the descriptor to the others. All waiting is in collectives, so a rank
that dies on the way leaves nobody hanging.
"""

from __future__ import annotations

import errno
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import MismatchError
from ..host import memory, sockets, syscalls
from .arrays import Array, dtype_name
from .group import Group
from .heap import Shape, check_room, form_of
from .making import Maker

_NO_ROOM = errno.ENOMEM, errno.ENOSPC, errno.EFBIG
_SECRET_BYTES = 16


def host_of(group: Group, index: int) -> int:
    return group.job.cluster.hosts[group.members[index]]


def zeros(group: Group, maker: Maker, shape: Shape, dtype: DTypeLike) -> Array:
    """Every rank gets its array, or else every rank raises."""
    if group.inter:
        raise ValueError("an inter-communicator has no shared arrays; merge() it first")
    shape, dtype, nbytes = form_of(shape, dtype)
    own = host_of(group, group.index)
    leader, *others = (i for i in range(len(group.members)) if host_of(group, i) == own)
    form = f"shared({dtype_name(dtype)}[{', '.join(map(str, shape))}])"

    def agree(step: Callable[[], Any]) -> list[Any]:
        """Each rank's outcome of a step."""
        try:
            answer = step()
        except (MemoryError, OSError) as error:
            no_room = isinstance(error, MemoryError) or error.errno in _NO_ROOM
            text = f"{group.rank_name(group.job.rank)} can't make {form}: {error}"
            answer = MemoryError(text) if no_room else OSError(text)
        forms, answers = zip(*maker.ask_all("shared", (form, answer)), strict=True)
        _check_forms(group, forms)
        for each in answers:
            if isinstance(each, Exception):
                raise each
        return [*answers]

    with ExitStack() as closing:
        mapped: list[memoryview] = []
        inbox = _Inbox(closing)
        is_leader = group.index == leader
        addresses = agree(lambda: inbox.open() if nbytes and not is_leader else None)
        if not nbytes:
            return np.zeros(shape, dtype)

        def make() -> None:
            fd = _new_file(closing, nbytes)
            mapped.append(memory.map_shared(fd, nbytes))
            for index in others:
                _deliver(fd, *addresses[index])

        agree(lambda: make() if is_leader else None)
        agree(lambda: None if is_leader else mapped.append(memory.map_shared(inbox.take(), nbytes)))
    return np.frombuffer(mapped[0], np.uint8).view(dtype).reshape(shape)


def _check_forms(group: Group, forms: tuple[str, ...]) -> None:
    for index, form in enumerate(forms):
        if form != forms[0]:
            raise MismatchError(
                f"the ranks disagree in collective call {group.upcoming} on {group.name}\n"
                f"  {group.rank_name(group.members[0])}: {forms[0]}\n"
                f"  {group.rank_name(group.members[index])}: {form}\n"
                "Every rank must pass the same shape and dtype."
            )


def _new_file(closing: ExitStack, nbytes: int) -> int:
    """Its pages are taken now, since one that is refused later would raise SIGBUS."""
    check_room(nbytes)
    closing.callback(os.close, fd := syscalls.memfd_create("roundel-shared"))
    os.fchmod(fd, 0o600)
    os.posix_fallocate(fd, 0, nbytes)
    return fd


def _deliver(fd: int, address: bytes, secret: bytes) -> None:
    """The connection waits in the backlog, so this doesn't wait for its rank."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as line:
        try:
            line.connect(address)
            if sockets.peer_user(line) == os.geteuid():
                sockets.send(line, secret, [fd])
        except ConnectionError:
            pass  # that rank says so in the next step, or has died


class _Inbox:
    """A socket that takes one descriptor, from a process of this user that knows the secret."""

    def __init__(self, closing: ExitStack) -> None:
        self._closing = closing

    def open(self) -> tuple[bytes, bytes]:
        kind = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
        self._listener = self._closing.enter_context(socket.socket(socket.AF_UNIX, kind))
        self._listener.bind(b"\0roundel-shared-" + os.urandom(_SECRET_BYTES).hex().encode())
        self._listener.listen()
        self._secret = os.urandom(_SECRET_BYTES)
        return self._listener.getsockname(), self._secret

    def take(self) -> int:
        while True:
            try:
                line = self._listener.accept()[0]
            except BlockingIOError:
                raise OSError("no descriptor came; the ranks need one network namespace") from None
            with line:
                line.setblocking(False)
                if sockets.peer_user(line) != os.geteuid():
                    continue
                try:
                    secret, fds, _, _ = socket.recv_fds(line, _SECRET_BYTES, 1)
                except BlockingIOError:
                    continue
            for fd in fds:
                self._closing.callback(os.close, fd)
            if secret == self._secret and not fds:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            if secret == self._secret:
                return fds[0]
