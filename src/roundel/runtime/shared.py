"""One array for each machine, which all its ranks map.

It is a nameless file of its own, which the kernel frees with its last mapping. A machine's first
rank makes it, and passes the descriptor to the others. All waiting is in collectives, so a rank
that dies on the way leaves nobody hanging.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import MismatchError
from ..host import memory, syscalls
from ..host.inbox import Inbox, deliver
from .arrays import Array, dtype_name
from .group import Group
from .heap import Shape, check_room, form_of
from .making import Maker

_NO_ROOM = errno.ENOMEM, errno.ENOSPC, errno.EFBIG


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
        inbox = Inbox(closing)
        is_leader = group.index == leader
        addresses = agree(lambda: inbox.open() if nbytes and not is_leader else None)
        if not nbytes:
            return np.zeros(shape, dtype)

        def make() -> None:
            fd = _new_file(closing, nbytes)
            mapped.append(memory.map_shared(fd, nbytes))
            for index in others:
                deliver(fd, *addresses[index])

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
