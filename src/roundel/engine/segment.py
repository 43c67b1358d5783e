"""The segment: one nameless file of memory that the ranks of a machine share.

    header    the layout, and the job's settings
    beacons   per rank: is it alive, and is it asleep
    inboxes   per rank: a ring and two shuttles from every rank
    boards    per rank: notices for the supervisors, read and written through the descriptor
    shelves   per rank: copies of messages that several peers read
    heaps     per rank: the arrays from `comm.empty`

The file is sparse, so only what is touched takes memory. A launcher imports this module, which
therefore needs neither NumPy nor the engine.
"""

from __future__ import annotations

import os
import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

from ..host import memory, syscalls

MAX_RANKS = 1024
_MAGIC = b"roundel2"  # changes with the layout
_HEADER_BYTES = 128 * 1024
_HEADER = struct.Struct("8s13Q")
_PAGE = 64 * 1024  # the largest in use
_HUGE_PAGE = 2 * 1024 * 1024

# As in engine/core/engine.h.
_BEACON_BYTES = 1024
_COUNTERS_BYTES = 128
_PACKET_BYTES = 64
_SHUTTLES = 4
_REAPED_AT = 4
_ARRIVALS_AT, _ARRIVALS = 256, 48

_RINGS_PER_RANK = 2560 * 1024
_SMALLEST_RING, _LARGEST_RING = 16 * 1024, 256 * 1024
_LARGEST_SHUTTLE = 64 * 1024
_SHELF_BYTES = 4 * 1024 * 1024
_FEW_RANKS = 32


class Life(IntEnum):
    STARTING = 0
    ALIVE = 1
    FINISHED = 2
    FAILED = 3
    DEAD = 4


class Notice(IntEnum):
    """The parts of a rank's board."""

    REASON = 0  # why the rank ended badly, in its own words
    OBITUARY = 1  # in the launcher's words
    PULSE = 2
    WAITS = 3
    VERDICT = 4


_NOTICE_BYTES = 256 * 1024
_NOTICE = struct.Struct("II")


class Layout(NamedTuple):
    """All fields but the last are `rd_segment_layout`."""

    ranks: int
    slots: int
    ring_bytes: int
    beacons: int
    inboxes: int
    inbox_bytes: int
    heaps: int
    heap_bytes: int
    shelves: int
    shelf_bytes: int
    shuttle_bytes: int
    boards: int

    def for_engine(self) -> bytes:
        return struct.pack("11Q", *self[:-1])


def lay_out(ranks: int, heap_bytes: int) -> Layout:
    """Rings shrink as ranks multiply, which bounds the memory that one rank touches."""
    share = 1 << (_RINGS_PER_RANK // ranks).bit_length() - 1
    ring_bytes = min(max(share, _SMALLEST_RING), _LARGEST_RING)
    slots = 256 if ranks <= _FEW_RANKS else 64
    shuttle_bytes = min(ring_bytes // 2, _LARGEST_SHUTTLE) if ranks <= _FEW_RANKS else 0
    per_peer = _COUNTERS_BYTES + _SHUTTLES // 2 * shuttle_bytes + slots * _PACKET_BYTES + ring_bytes
    inboxes = _round_up(_HEADER_BYTES + ranks * _BEACON_BYTES, _PAGE)
    inbox_bytes = _round_up(ranks * per_peer, _PAGE)
    boards = inboxes + ranks * inbox_bytes
    shelves = boards + ranks * len(Notice) * _NOTICE_BYTES
    shelf_bytes = min(heap_bytes, _SHELF_BYTES)
    heaps = _round_up(shelves + ranks * shelf_bytes, _HUGE_PAGE)
    heap_bytes = _round_up(heap_bytes, _HUGE_PAGE)
    return Layout(
        *(ranks, slots, ring_bytes, _HEADER_BYTES, inboxes, inbox_bytes, heaps, heap_bytes),
        *(shelves, shelf_bytes, shuttle_bytes, boards),
    )


def create(ranks: int, settings: bytes) -> int:
    """Make a segment, and return its descriptor."""
    if not 1 <= ranks <= MAX_RANKS:
        raise ValueError(f"one machine runs 1 to {MAX_RANKS} ranks, not {ranks}")
    fd = syscalls.memfd_create("roundel")
    try:
        os.fchmod(fd, 0o600)
        layout = lay_out(ranks, memory.physical_bytes())
        try:
            os.ftruncate(fd, layout.heaps + ranks * layout.heap_bytes)
        except OSError:  # a limit on file sizes; `comm.empty` then gives private arrays
            layout = lay_out(ranks, 0)
            os.ftruncate(fd, layout.heaps)
        if memory.overcommit_is_off():  # a page that is refused later would raise SIGBUS
            os.posix_fallocate(fd, 0, layout.boards)
        os.pwrite(fd, _HEADER.pack(_MAGIC, *layout, len(settings)) + settings, 0)
    except BaseException:
        os.close(fd)
        raise
    return fd


class Segment:
    """Reads and writes the parts of a segment that the engine leaves to Python."""

    def __init__(self, fd: int) -> None:
        magic, *fields, length = _HEADER.unpack(os.pread(fd, _HEADER.size, 0))
        if magic != _MAGIC:
            raise ValueError("the job's shared memory was made by another version of Roundel")
        self.fd = fd
        self.layout = Layout(*fields)
        self.settings = os.pread(fd, length, _HEADER.size)

    def post(self, place: int, notice: Notice, content: bytes) -> bool:
        """Replace a notice on the board of the rank at `place`. False if it is too long."""
        fits = len(content) <= _NOTICE_BYTES - _NOTICE.size
        content = content if fits else b""
        head = _NOTICE.pack(len(content), zlib.crc32(content))
        os.pwrite(self.fd, head + content, self._notice_at(place, notice))
        return fits

    def read(self, place: int, notice: Notice) -> bytes:
        """A notice, or nothing if there is none or it is being rewritten."""
        at = self._notice_at(place, notice)
        length, check = _NOTICE.unpack(os.pread(self.fd, _NOTICE.size, at))
        content = (
            os.pread(self.fd, min(length, _NOTICE_BYTES), at + _NOTICE.size) if length else b""
        )
        return content if zlib.crc32(content) == check else b""

    def calls_made(self, place: int, context: int) -> int | None:
        """How many collectives a rank has begun on a communicator, if its beacon still says."""
        at = self._beacon_at(place) + _ARRIVALS_AT + 16 * (context % _ARRIVALS)
        named, count = struct.unpack("QQ", os.pread(self.fd, 16, at))
        return int(count) if named == context else None

    def life(self, place: int) -> Life:
        """What a rank last said of itself."""
        return Life(struct.unpack("I", os.pread(self.fd, 4, self._beacon_at(place)))[0])

    def mark_reaped(self, place: int) -> None:
        os.pwrite(self.fd, struct.pack("I", 1), self._beacon_at(place) + _REAPED_AT)

    def _beacon_at(self, place: int) -> int:
        return self.layout.beacons + place * _BEACON_BYTES

    def _notice_at(self, place: int, notice: Notice) -> int:
        return self.layout.boards + (place * len(Notice) + notice) * _NOTICE_BYTES


def report_death(fd: int, rank: int, reason: str) -> None:
    """Tell the other ranks that a rank's process is gone: it "was killed by SIGKILL", say."""
    segment = Segment(fd)
    segment.post(rank, Notice.OBITUARY, reason.encode(errors="replace"))
    segment.mark_reaped(rank)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
