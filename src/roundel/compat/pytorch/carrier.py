"""Carry the engine's packets between machines, as messages of a private Gloo group.

`engine/routes/gloo/route.h` has the other half. Each side of a pair ends with a last frame, and
answers the other's with its own. So a rank can leave while its peers' programs are busy.
"""

from __future__ import annotations

import mmap
import threading
import time
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from itertools import cycle
from typing import Any

import torch
from torch._C._distributed_c10d import ProcessGroupGloo, Store

from ...engine.native import GlooRoute
from ...runtime.job import Job

_VIEWS = 32
"""A program's frames repeat their lengths, so this many tensors are kept for them."""
_FRAMES, _NOTHING = 0, 1
"""Tags."""
_FOR_EVER = timedelta(days=3650)
"""The engine keeps the time limits. A wait of Gloo's that ran out would close every connection."""
_LAST_CHANCE = 5.0
"""Seconds."""


class Carrier:
    """All ranks of the job make one together."""

    def __init__(self, job: Job, store: Store, timeout: float) -> None:
        self._gloo: Any = ProcessGroupGloo(store, job.rank, job.size, timedelta(seconds=timeout))
        # After this nobody needs the store, which may end with rank 0.
        self._gloo.barrier().wait()  # type: ignore[attr-defined]
        self._peers = [rank for rank, local in enumerate(job.cluster.local_ranks) if local < 0]
        self._frame_bytes = GlooRoute.frame_bytes(job.size)
        self._frames = _memory(2 * job.size * self._frame_bytes)
        self._route = GlooRoute(job.engine, self._frames)
        self._threads = [
            threading.Thread(target=carry, args=(peer,), name="roundel carrier", daemon=True)
            for peer in self._peers
            for carry in (self._send, self._receive)
        ]
        for thread in self._threads:
            thread.start()

    def close(self, patience: float) -> None:
        """Once the job has ended. What is left to send gets so many seconds."""
        for peer in self._peers:
            self._route.hang_up(peer)
        if not self._ends_within(patience):
            with suppress(RuntimeError):  # the only way to end the other waits
                never = self._gloo.recv([_bytes(bytearray(1))], self._peers[0], _NOTHING)
                never.wait(timedelta(milliseconds=1))
            self._ends_within(_LAST_CHANCE)

    def _ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def _send(self, peer: int) -> None:
        is_last = False
        view = lru_cache(_VIEWS)(lambda start, length: [_bytes(self._frames, start, length)])
        # The receiving thread meets the same error, after all that the peer has sent before it.
        with suppress(RuntimeError):
            while not is_last:
                start, length, is_last = self._route.take(peer)
                self._gloo.send(view(start, length), peer, _FRAMES).wait(_FOR_EVER)
        while not is_last:
            _, _, is_last = self._route.take(peer)

    def _receive(self, peer: int) -> None:
        """Gloo takes a message that is shorter than its buffer. The frame says how long it is."""
        frames = [_memory(self._frame_bytes) for _ in range(2)]
        buffers = cycle([(frame, [_bytes(frame)]) for frame in frames])
        try:
            with suppress(RuntimeError):  # the peer has died, or can't be reached
                frame, tensors = next(buffers)
                coming = self._gloo.recv(tensors, peer, _FRAMES)
                for following, tensors in buffers:
                    coming.wait(_FOR_EVER)
                    try:
                        coming = self._gloo.recv(tensors, peer, _FRAMES)
                    finally:
                        goes_on = self._route.deliver(peer, frame)
                    if not goes_on:
                        break
                    frame = following
        finally:
            self._route.hang_up(peer)


def _memory(nbytes: int) -> mmap.mmap:
    """Only the pages that get used take memory."""
    return mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)


def _bytes(memory: Any, start: int = 0, length: int = -1) -> torch.Tensor:
    return torch.frombuffer(memory, dtype=torch.uint8, count=length, offset=start)
