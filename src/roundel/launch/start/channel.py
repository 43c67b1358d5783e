"""Send a message of any size to another process, over a socket that keeps messages apart.

A short message is a pickle. A long one, or one with buffers, is written once into a file in memory,
and only the file's descriptor travels. Each receiver maps the large buffers copy-on-write, so it
copies nothing, and what it writes stays its own.
"""

from __future__ import annotations

import errno
import marshal
import mmap
import os
import pickle
import socket
import struct
from collections.abc import Sequence
from typing import Any, Self

from ...host import memory, sockets, syscalls

AT_ONCE, _NO_SIGNAL = int(socket.MSG_DONTWAIT), int(socket.MSG_NOSIGNAL)
LONGEST_INLINE = 66 * 1024
_WORTH_MAPPING = 1 << 20  # a shorter buffer is copied, so that it can't keep a long file alive
_IN_FILE = b"f"
_TABLE = struct.Struct("QQ")  # where the file's table of offsets and lengths lies
_ROOM_FOR_DESCRIPTORS = socket.CMSG_SPACE(4 * 4)
_CLOSE_ON_EXEC, _CUT_SHORT = int(socket.MSG_CMSG_CLOEXEC), int(socket.MSG_CTRUNC)


class Encoded:
    """A message, ready to be sent any number of times before its `with` block ends."""

    def __init__(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self.data = pickle.dumps(message, 5, buffer_callback=buffers.append)
        self.fds: list[int] = []
        if buffers or len(self.data) > LONGEST_INLINE:
            self.fds = [_write([memoryview(self.data), *(each.raw() for each in buffers)])]
            self.data = _IN_FILE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for fd in self.fds:
            os.close(fd)


class Channel(socket.socket):
    """Several processes may send on one end, and their messages stay whole."""

    def __init__(self, fd: int) -> None:
        super().__init__(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, fd)
        self.settimeout(None)  # whatever default the program has set

    def __del__(self) -> None:
        self.close()

    def put(self, message: object, fds: Sequence[int] = ()) -> None:
        with Encoded(message) as encoded:
            self.put_encoded(encoded, fds)

    def put_encoded(self, encoded: Encoded, fds: Sequence[int] = ()) -> None:
        if fds or encoded.fds:
            sockets.send(self, encoded.data, [*fds, *encoded.fds])
        else:
            self.send(encoded.data, _NO_SIGNAL)

    def get(self, flags: int = 0) -> tuple[Any, list[int]]:
        """The next message and the descriptors that came with it. None follows the last."""
        try:
            data, extras, state, _ = self.recvmsg(
                LONGEST_INLINE, _ROOM_FOR_DESCRIPTORS, flags | _CLOSE_ON_EXEC
            )
        except ConnectionResetError:  # it left ours unread; its own may still be queued
            return self.get(flags)
        fds = memoryview(extras[0][2]).cast("i").tolist() if extras else []
        if state & _CUT_SHORT:
            for fd in fds:
                os.close(fd)
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        if data != _IN_FILE:
            return pickle.loads(data) if data else None, fds
        with open(fds.pop(), "rb", buffering=0) as file:
            pickled, *buffers = _read(file.fileno())
        return pickle.loads(pickled, buffers=buffers), fds


def pair() -> tuple[Channel, Channel]:
    one, other = socket.socketpair(type=socket.SOCK_SEQPACKET)
    return Channel(one.detach()), Channel(other.detach())


def _write(parts: Sequence[memoryview]) -> int:
    fd = syscalls.memfd_create("roundel-message")
    try:
        os.fchmod(fd, 0o600)
        table, end = [], _TABLE.size
        for part in parts:
            start = end + (-end % mmap.PAGESIZE if len(part) >= _WORTH_MAPPING else 0)
            table.append((start, len(part)))
            end = _write_at(fd, part, start)
        _write_at(fd, memoryview(packed := marshal.dumps(table)), end)
        os.pwrite(fd, _TABLE.pack(len(packed), end), 0)
    except BaseException:
        os.close(fd)
        raise
    return fd


def _write_at(fd: int, rest: memoryview, offset: int) -> int:
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written
    return offset


def _read(fd: int) -> list[memoryview]:
    table = marshal.loads(os.pread(fd, *_TABLE.unpack(os.pread(fd, _TABLE.size, 0))))
    return [
        memory.map_privately(fd, start, length)
        if length >= _WORTH_MAPPING
        else memoryview(bytearray(os.pread(fd, length, start)))
        for start, length in table
    ]
