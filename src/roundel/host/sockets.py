"""What Unix sockets add to others: they carry descriptors, and know their peer's user."""

from __future__ import annotations

import socket
import struct
from collections.abc import Sequence

_CREDENTIALS = struct.Struct("iII")  # process, user, group


def send(connection: socket.socket, data: bytes, fds: Sequence[int] = ()) -> None:
    """Send one message. A peer that has gone gives an exception, and never SIGPIPE."""
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))
    connection.sendmsg([data], [rights] if fds else [], socket.MSG_NOSIGNAL)


def peer_user(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[1])
