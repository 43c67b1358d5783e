"""The segment: one nameless file of memory that the ranks of a machine share.

    header             the layout, and the job's settings
    the roll           whether any rank has ended
    status blocks      per rank: is it alive, is it asleep, and who has sent to it
    cards              per rank: its farewells to ranks that it has never talked to
    inboxes            per rank: a channel from every rank, with a ring buffer and swap buffers
    bulletins          per rank: the short messages that it publishes to several peers
    boards             per rank: notices for the supervisors, passed through the descriptor
    multicast buffers  per rank: copies of long messages, which peers read from there
    heaps              per rank: the arrays from `comm.empty`

The file is sparse, so only what is touched takes memory. A launcher imports this module, which
therefore needs neither NumPy nor the engine.
"""

from __future__ import annotations

import errno
import mmap
import os
import resource
import struct
import sys
import zlib
from enum import IntEnum
from typing import NamedTuple

from ..host import memory, syscalls

MAX_RANKS = 1024
_MAGIC = b"roundel6"  # changes with the layout
_HEADER_BYTES = 128 * 1024
_HEADER = struct.Struct("8s15Q")
_PAGE = 64 * 1024  # the largest in use
_HUGE_PAGE = 2 * 1024 * 1024

# As in engine/core/status.h and engine/routes/shm/.
_STATUS_BYTES = 1024
_CARDS_BYTES = 7168
_COUNTERS_BYTES = 256
_PACKET_BYTES = 64
_SWAP_BUFFERS = 4
_REAPED_AT = _OBITUARIES_AT = 4
BULLETIN_BYTES = 320 * 1024
LONGEST_RECORD = 64 * 1024
FEWEST_READERS = 3
EAGER_BETWEEN_MACHINES = 64 * 1024  # as in engine/routes/mpi/
_CALL_COUNTS_AT, _CALL_COUNTS = 256, 48

_RINGS_OF_FEW, _RINGS_OF_MANY = 4096 * 1024, 2560 * 1024  # of one rank, in all
_SMALLEST_RING, _LARGEST_RING = 16 * 1024, 2048 * 1024
"""In the largest, a line has left the reader's own cache by the time it is written again."""
_LARGEST_SWAP_BUFFER = 64 * 1024  # which is also the longest eager message
_MULTICAST_BYTES = 4 * 1024 * 1024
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
    OPERATORS = 5  # the values that those of its last calls hold
    ACCOUNT = 6  # of what its threads are doing
    RUN = 7  # the last one that a team's rank is through with
    JUDGE = 8  # only on the first board: which rank looks for deadlocks


_NOTICE_BYTES = 256 * 1024
_NOTICE = struct.Struct("II")


class Layout(NamedTuple):
    """All fields but the last are `rd_segment_layout`."""

    ranks: int
    slots: int
    ring_bytes: int
    status_blocks: int
    inboxes: int
    channel_bytes: int
    heaps: int
    heap_bytes: int
    multicast_buffers: int
    multicast_bytes: int
    swap_bytes: int
    sparse: int
    bulletins: int
    boards: int

    def for_engine(self) -> bytes:
        return struct.pack("13Q", *self[:-1])

    @property
    def longest_eager(self) -> int:
        """The bytes of the longest message that needs no rendezvous: the route's `max_payload`."""
        return self.swap_bytes or self.ring_bytes // 2


def lay_out(ranks: int, heap_bytes: int) -> Layout:
    """Rings shrink as ranks multiply, which bounds the memory that one rank touches."""
    rings = _RINGS_OF_FEW if ranks <= _FEW_RANKS else _RINGS_OF_MANY
    share = 1 << (rings // ranks).bit_length() - 1
    ring_bytes = min(max(share, _SMALLEST_RING), _LARGEST_RING)
    slots = 256 if ranks <= _FEW_RANKS else 64
    swap_bytes = min(ring_bytes // 2, _LARGEST_SWAP_BUFFER) if ranks <= _FEW_RANKS else 0
    payload_bytes = _SWAP_BUFFERS // 2 * swap_bytes + ring_bytes
    channel = _round_up(slots * _PACKET_BYTES + _COUNTERS_BYTES + payload_bytes, mmap.PAGESIZE)
    inboxes = _round_up(_HEADER_BYTES + (1 + ranks) * _STATUS_BYTES + ranks * _CARDS_BYTES, _PAGE)
    bulletins = _round_up(inboxes + ranks * ranks * channel, _PAGE)
    boards = bulletins + ranks * BULLETIN_BYTES
    multicast_buffers = boards + ranks * len(Notice) * _NOTICE_BYTES
    multicast_bytes = min(heap_bytes, _MULTICAST_BYTES)
    heaps = _round_up(multicast_buffers + ranks * multicast_bytes, _HUGE_PAGE)
    heap_bytes = _round_up(heap_bytes, _HUGE_PAGE)
    return Layout(
        *(ranks, slots, ring_bytes, _HEADER_BYTES, inboxes, channel, heaps, heap_bytes),
        *(multicast_buffers, multicast_bytes, swap_bytes, ranks > _FEW_RANKS, bulletins, boards),
    )


def create(ranks: int, settings: bytes) -> int:
    """Make a segment, and return its descriptor."""
    if not 1 <= ranks <= MAX_RANKS:
        raise ValueError(f"one machine runs 1 to {MAX_RANKS} ranks, not {ranks}")
    fd = syscalls.memfd_create("roundel")
    try:
        os.fchmod(fd, 0o600)
        layout = lay_out(ranks, _largest_heap())
        try:
            os.ftruncate(fd, layout.heaps + ranks * layout.heap_bytes)
        except OSError:  # a limit on file sizes; `comm.empty` then gives private arrays
            layout = lay_out(ranks, 0)
            _grow(fd, layout.heaps)
        if memory.overcommit_is_off():  # a page that is refused later would raise SIGBUS
            os.posix_fallocate(fd, 0, layout.boards)
        os.pwrite(fd, _HEADER.pack(_MAGIC, *layout, len(settings)) + settings, 0)
    except BaseException:
        os.close(fd)
        raise
    return fd


def _grow(fd: int, nbytes: int) -> None:
    try:
        os.ftruncate(fd, nbytes)
    except OSError as error:
        if error.errno != errno.EFBIG:
            raise
        cause = (
            f"the job's shared memory is a file of {nbytes:,} bytes, more than `ulimit -f` allows"
        )
        raise OSError(error.errno, cause) from None


def _largest_heap() -> int:
    """A rank maps all of its own, which must leave it most of any limit on its address space."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(memory.usable_bytes(), limit // 4 if limit > 0 else sys.maxsize)


class Segment:
    """Reads and writes the parts of a segment that the engine leaves to Python."""

    def __init__(self, fd: int) -> None:
        magic, *fields, length = _HEADER.unpack(os.pread(fd, _HEADER.size, 0))
        if magic != _MAGIC:
            raise ValueError("the job's shared memory was made by another version of Roundel")
        self.fd = fd
        self.layout = Layout(*fields)
        self.settings = os.pread(fd, length, _HEADER.size)

    def post(self, local_rank: int, notice: Notice, content: bytes) -> bool:
        """Replace a notice on the board of a rank. False if it is too long."""
        fits = len(content) <= _NOTICE_BYTES - _NOTICE.size
        content = content if fits else b""
        head = _NOTICE.pack(len(content), zlib.crc32(content))
        os.pwrite(self.fd, head + content, self._notice_at(local_rank, notice))
        return fits

    def read(self, local_rank: int, notice: Notice) -> bytes:
        """A notice, or nothing if there is none or it is being rewritten."""
        at = self._notice_at(local_rank, notice)
        length, check = _NOTICE.unpack(os.pread(self.fd, _NOTICE.size, at))
        content = (
            os.pread(self.fd, min(length, _NOTICE_BYTES), at + _NOTICE.size) if length else b""
        )
        return content if zlib.crc32(content) == check else b""

    def calls_made(self, local_rank: int, context: int) -> int | None:
        """How many collectives a rank has begun on a communicator, if its status block says."""
        at = self._status_at(local_rank) + _CALL_COUNTS_AT + 16 * (context % _CALL_COUNTS)
        named, count = struct.unpack("QQ", os.pread(self.fd, 16, at))
        return int(count) if named == context else None

    def life(self, local_rank: int) -> Life:
        """What a rank last said of itself."""
        return Life(struct.unpack("I", os.pread(self.fd, 4, self._status_at(local_rank)))[0])

    def mark_reaped(self, local_rank: int) -> None:
        os.pwrite(self.fd, struct.pack("I", 1), self._status_at(local_rank) + _REAPED_AT)
        os.pwrite(self.fd, os.urandom(4), self.layout.status_blocks + _OBITUARIES_AT)

    def _status_at(self, local_rank: int) -> int:
        return self.layout.status_blocks + (1 + local_rank) * _STATUS_BYTES

    def _notice_at(self, local_rank: int, notice: Notice) -> int:
        return self.layout.boards + (local_rank * len(Notice) + notice) * _NOTICE_BYTES


def report_death(fd: int, rank: int, reason: str) -> None:
    """Tell the other ranks that a rank's process is gone: it "was killed by SIGKILL", say."""
    segment = Segment(fd)
    segment.post(rank, Notice.OBITUARY, reason.encode(errors="replace"))
    segment.mark_reaped(rank)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
