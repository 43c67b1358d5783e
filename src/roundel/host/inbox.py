"""Pass a descriptor to a process that has told its address and a secret, with no waiting."""

from __future__ import annotations

import errno
import os
import socket
from contextlib import ExitStack

from . import sockets

_SECRET_BYTES = 16


def deliver(fd: int, address: bytes, secret: bytes) -> None:
    """The connection waits in the backlog, so this doesn't wait for its rank."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as line:
        try:
            line.connect(address)
            if sockets.peer_user(line) == os.geteuid():
                sockets.send(line, secret, [fd])
        except ConnectionError:
            pass  # that rank says so in the next step, or has died


class Inbox:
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
