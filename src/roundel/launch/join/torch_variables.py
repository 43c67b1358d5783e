"""Describe the ranks that Roundel starts as torchrun would.

Accelerate, Lightning and many scripts read these variables, and without them train alone.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress

from . import environment

_OF_AN_OUTER_JOB = ("TORCHELASTIC_", "GROUP_", "ROLE_", "NODE_RANK")
_LOOPBACK = "127.0.0.1"

_master: dict[str, str] = {}


def choose_master() -> socket.socket | None:
    """Call it before the ranks are forked. The port stays theirs while the socket is open.

    A server that sets SO_REUSEADDR, as PyTorch's store does, can listen there all the same.
    """
    if os.environ.get("MASTER_PORT") and "RANK" not in os.environ:  # the user's choice
        os.environ.setdefault("MASTER_ADDR", _LOOPBACK)
        return None
    with suppress(OSError):  # a sandbox may allow no such socket, and then PyTorch has none either
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        _master.update(MASTER_ADDR=_LOOPBACK, MASTER_PORT=str(holder.getsockname()[1]))
        return holder
    return None


def describe(rank: int, size: int) -> None:
    environment.hide_from_children()  # what an outer launcher has set
    if "TORCHELASTIC_RUN_ID" in os.environ:
        for name in [name for name in os.environ if name.startswith(_OF_AN_OUTER_JOB)]:
            del os.environ[name]
    os.environ.update(_master, RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0")
    os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))


def master_is_ours() -> bool:
    """Whether neither the user nor the program has named another."""
    return bool(_master) and _master.items() <= os.environ.items()
