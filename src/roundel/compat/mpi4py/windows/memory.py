"""The impl of a window: its shared memory, and the epochs that this rank is in."""

from __future__ import annotations

from itertools import accumulate
from operator import index
from typing import Any

import numpy as np

from ....engine.native import as_int
from ....runtime import shared
from ....runtime.arrays import Array
from ..base import constants
from ..base.errors import error, unsupported
from ..communicators.comms import Intracomm
from ..datatypes.datatype import Datatype
from ..datatypes.specs import Block
from ..groups.comm_base import WithHandler
from .locks import Locks, words_for

_LINE = 64


class WinImpl(WithHandler):
    def __init__(self, comm: Intracomm, size: int, unit: int, flavor: int) -> None:
        group = Intracomm._impl_of(comm).group
        if group.inter:
            raise error(constants.ERR_COMM, "a window needs an intra-communicator")
        if len({shared.host_of(group, each) for each in range(len(group.members))}) > 1:
            unsupported("windows over several machines")
        self.comm = Intracomm._of(Intracomm.Split(comm)._impl)  # Dup would copy the attributes
        self.comm._impl.group.name = f"a window of {group.name}"
        self.flavor, self.rank, self.size = flavor, self.comm.rank, self.comm.size
        self.attributes = {}
        sizes, self.units = zip(*self.comm.allgather((size, unit)), strict=True)
        if min(sizes) < 0 or min(self.units) < 1:
            self.comm.Free()
            if min(sizes) < 0:
                raise error(constants.ERR_SIZE, f"a window can't have {min(sizes)} bytes")
            raise error(constants.ERR_DISP, f"disp_unit must be 1 or more, not {min(self.units)}")
        is_joined = flavor == constants.WIN_FLAVOR_SHARED
        steps = [each + (0 if is_joined else -each % _LINE) for each in sizes]
        *starts, end = accumulate(steps, initial=8 * words_for(self.size))
        whole = shared.zeros(self.comm._impl.group, self.comm._impl.maker, end, np.uint8)
        self.parts: list[Array] = [whole[at : at + n] for at, n in zip(starts, sizes, strict=True)]
        self.locks = Locks(self.comm, whole[: starts[0]].view(np.int64))
        self.is_fenced = False
        self.held: dict[int, bool] = {}
        """The ranks that this one has locked, and whether that took a real lock."""
        self.accessed: list[int] | None = None
        """Between `Start` and `Complete`."""
        self.exposed: list[Any] | None = None
        """Between `Post` and `Wait`, a request for each rank that may access this one."""

    def check_rank(self, rank: int) -> int:
        if not 0 <= (rank := as_int(rank)) < self.size and rank != constants.PROC_NULL:
            cause = f"there is no rank {rank}; the window's are 0 to {self.size - 1}"
            raise error(constants.ERR_RANK, cause)
        return rank

    def target(self, rank: int, target: Any, like: Block) -> Block:
        """What an argument `target` names: a displacement, and perhaps a count and a datatype."""
        if not (rank in self.held or self.is_fenced or rank in (self.accessed or ())):
            cause = f"rank {rank}'s window can't be used now; call Lock, Fence or Start first"
            raise error(constants.ERR_RMA_SYNC, cause)
        fields = [*target] if isinstance(target, list | tuple) else [target or 0]
        if len(fields) > 3:
            raise ValueError(f"target has 3 items at most, not {len(fields)}")
        displ, count = map(index, [*fields[:2], *(0, like.count)[len(fields) :]])
        kind = Datatype._impl_of(fields[2]) if len(fields) > 2 else like.kind
        if count < 0:
            raise error(constants.ERR_COUNT, f"the count {count} is negative")
        memory, start = self.parts[rank], displ * self.units[rank]
        low, high = (start + each for each in kind.reach(count))
        if count and kind.typemap.size and (low < 0 or high > len(memory)):
            cause = f"the target spans the bytes {low} to {high}"
            raise error(constants.ERR_RMA_RANGE, f"{cause}, but rank {rank} has {len(memory)}")
        return Block(memory, start, count, kind)
