"""`Win`: making windows, and their epochs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, Self

from ....engine.native import Exporter, address_of, as_int, point_at
from ..base import constants
from ..base.constants import ERR_RMA_SYNC, LOCK_EXCLUSIVE, MODE_NOCHECK, PROC_NULL, UNDEFINED
from ..base.errors import error, unsupported
from ..base.info import INFO_NULL, Info
from ..communicators.comms import COMM_SELF, Intracomm
from ..datatypes.buffers import buffer
from ..groups.group import Group
from ..messages.requests import Request
from .access import Access
from .memory import WinImpl

_POSTED, _COMPLETED = range(2)  # tags
_ANY_MEMORY = "windows over a program's own memory, but only those of Allocate and Allocate_shared"


class Win(Exporter, Access):
    """As a buffer, it is this rank's part of the memory."""

    def __new__(cls, win: Win | None = None) -> Self:
        self = Exporter.__new__(cls)
        return self._become(cls._null if win is None else cls._impl_of(win))

    @classmethod
    def _of(cls, impl: WinImpl) -> Self:
        return cls.__new__(cls)._become(impl)

    def _become(self, impl: WinImpl) -> Self:
        self._impl = impl
        if self:
            self._memory = own = impl.parts[impl.rank]  # for views that outlast `Free`
            point_at(self, address_of(own), len(own), False)
        return self

    @classmethod
    def Allocate(
        cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> Self:
        return cls._made(size, disp_unit, info, comm, constants.WIN_FLAVOR_ALLOCATE)

    @classmethod
    def Allocate_shared(
        cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> Self:
        return cls._made(size, disp_unit, info, comm, constants.WIN_FLAVOR_SHARED)

    @classmethod
    def _made(cls, size: int, unit: int, info: Info, comm: Intracomm, flavor: int) -> Self:
        hints = dict(info.items()) if Info._impl_of(info) is not Info._null else {}
        impl = WinImpl(comm, as_int(size), as_int(unit), flavor)
        impl.comm._impl.hints.update(hints)
        return cls._of(impl)

    @classmethod
    def Create(
        cls, memory: Any, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> NoReturn:
        unsupported(_ANY_MEMORY)

    @classmethod
    def Create_dynamic(cls, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF) -> NoReturn:
        unsupported(_ANY_MEMORY)

    def Attach(self, memory: Any) -> NoReturn:
        unsupported(_ANY_MEMORY)

    Detach = Attach

    def Free(self) -> None:
        """The memory stays for as long as any array or buffer refers to it."""
        self._check_freeable()
        impl = self._impl
        if impl.held or impl.accessed is not None or impl.exposed is not None:
            raise error(ERR_RMA_SYNC, "a window can't be freed before Unlock, Complete or Wait")
        if not impl.comm._impl.group.job.ended:  # as it has in a global's `__del__`
            impl.comm.Barrier()
        self._delete_attributes()
        impl.comm.Free()
        self._forget()
        point_at(self, 0, 0, False)

    # What it is.

    def Shared_query(self, rank: int) -> tuple[buffer, int]:
        impl = self._impl
        if (rank := impl.check_rank(rank)) == PROC_NULL:
            rank = next((each for each, part in enumerate(impl.parts) if len(part)), 0)
        return buffer(impl.parts[rank]), impl.units[rank]

    def tomemory(self) -> buffer:
        return buffer(self._impl.parts[self._impl.rank])

    def Get_attr(self, keyval: int) -> Any:
        impl = self._impl
        predefined = {
            constants.WIN_BASE: address_of(impl.parts[impl.rank]),
            constants.WIN_SIZE: len(impl.parts[impl.rank]),
            constants.WIN_DISP_UNIT: impl.units[impl.rank],
            constants.WIN_CREATE_FLAVOR: impl.flavor,
            constants.WIN_MODEL: constants.WIN_UNIFIED,
        }
        return predefined[keyval] if keyval in predefined else super().Get_attr(keyval)

    def Get_group(self) -> Group:
        return self._impl.comm.Get_group()

    def Get_info(self) -> Info:
        return self._impl.comm.Get_info()

    def Set_info(self, info: Info) -> None:
        self._impl.comm.Set_info(info)

    @property
    def attrs(self) -> tuple[int, ...]:
        keys = constants.WIN_BASE, constants.WIN_SIZE, constants.WIN_DISP_UNIT
        return tuple(map(self.Get_attr, keys))

    group = property(Get_group)
    group_size = property(lambda self: self._impl.size)
    group_rank = property(lambda self: self._impl.rank)
    info = property(Get_info, Set_info)
    flavor = property(lambda self: self._impl.flavor)
    model = property(lambda self: self.Get_attr(constants.WIN_MODEL))

    def Call_errhandler(self, errorcode: int) -> None:
        self._impl.handler.call(self, errorcode)

    # Epochs that the target takes part in.

    def Fence(self, assertion: int = 0) -> None:
        self._impl.comm.Barrier()
        self._impl.is_fenced = not assertion & constants.MODE_NOSUCCEED

    def Post(self, group: Group, assertion: int = 0) -> None:
        impl, ranks = self._impl, self._ranks_of(group)
        _expect(impl.exposed is None, "Post came again before Wait")
        for rank in ranks:
            impl.comm.Isend(b"", rank, _POSTED)
        impl.exposed = [impl.comm.Irecv(bytearray(), rank, _COMPLETED) for rank in ranks]

    def Start(self, group: Group, assertion: int = 0) -> None:
        impl, ranks = self._impl, self._ranks_of(group)
        _expect(impl.accessed is None, "Start came again before Complete")
        for rank in ranks:
            impl.comm.Recv(bytearray(), rank, _POSTED)
        impl.accessed = ranks

    def Complete(self) -> None:
        impl = self._impl
        _expect(impl.accessed is not None, "Complete needs a Start first")
        ranks, impl.accessed = impl.accessed, None
        for rank in ranks or ():
            impl.comm.Isend(b"", rank, _COMPLETED)

    def Wait(self) -> bool:
        return self._end_exposure(Request.Waitall)

    def Test(self) -> bool:
        return self._end_exposure(Request.Testall)

    def _end_exposure(self, finish: Callable[[Any], Any]) -> bool:
        _expect(self._impl.exposed is not None, "Wait and Test need a Post first")
        if finish(self._impl.exposed):
            self._impl.exposed = None
        return self._impl.exposed is None

    def _ranks_of(self, group: Group) -> list[int]:
        ranks = group.Translate_ranks(None, self.Get_group())
        if UNDEFINED in ranks:
            raise error(constants.ERR_GROUP, "the group holds a rank that the window lacks")
        return ranks

    # Epochs that it doesn't.

    def Lock(self, rank: int, lock_type: int = LOCK_EXCLUSIVE, assertion: int = 0) -> None:
        impl = self._impl
        if lock_type not in (LOCK_EXCLUSIVE, constants.LOCK_SHARED):
            raise error(constants.ERR_LOCKTYPE, "lock_type must be LOCK_EXCLUSIVE or LOCK_SHARED")
        if (rank := impl.check_rank(rank)) != PROC_NULL:
            _expect(rank not in impl.held, f"this rank has locked rank {rank}'s window already")
            is_needed = not assertion & MODE_NOCHECK
            impl.held[rank] = is_needed and impl.locks.acquire(rank, lock_type == LOCK_EXCLUSIVE)

    def Unlock(self, rank: int) -> None:
        Win.Flush(self, rank)
        if self._impl.held.pop(rank := as_int(rank), False):
            self._impl.locks.release(rank)

    def Lock_all(self, assertion: int = 0) -> None:
        _expect(not self._impl.held, "Lock_all came while this rank holds a lock")
        for rank in range(self._impl.size):
            Win.Lock(self, rank, constants.LOCK_SHARED, assertion)

    def Unlock_all(self) -> None:
        _expect(len(self._impl.held) == self._impl.size, "Unlock_all needs a Lock_all first")
        for rank in range(self._impl.size):
            Win.Unlock(self, rank)

    def Flush(self, rank: int) -> None:
        if (rank := self._impl.check_rank(rank)) != PROC_NULL:
            _expect(rank in self._impl.held, f"this rank has not locked rank {rank}'s window")
            self._impl.locks.fence()

    def Flush_all(self) -> None:
        _expect(bool(self._impl.held), "this rank holds no lock on the window")
        self._impl.locks.fence()

    def Sync(self) -> None:
        self._impl.locks.fence()

    Flush_local, Flush_local_all = Flush, Flush_all


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise error(ERR_RMA_SYNC, otherwise)


WIN_NULL = Win._predefine("WIN_NULL")
