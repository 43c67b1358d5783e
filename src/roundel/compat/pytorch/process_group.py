"""The `ProcessGroup`. PyTorch calls these methods from Python and, by the same names, from C++."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from ...comm.collectives import variant
from ...runtime import messages
from ...runtime.group import Mode
from . import collectives, functional, membership, shortcuts
from .collectives import Tensors, only
from .errors import FAILURES, for_torch
from .overloads import in_full
from .transfer import Transfer
from .work import Finished, Work

NAME = "roundel"
_NO_TIME = timedelta(0)


def _method(start: Callable[..., Tensors], kind: type, *depths: int) -> Any:
    """A collective that takes operands in `depths` lists each, and then options of this `kind`."""
    count, shortcut = len(depths) + 1, getattr(shortcuts, start.__name__, None)

    def method(self: ProcessGroupRoundel, *args: Any, **keywords: Any) -> dist.Work:
        if keywords or len(args) != count or type(args[-1]) is not kind:
            args = in_full(kind, depths, args, keywords)
        options = args[-1]
        limit = options.timeout
        if options.asyncOp or limit > _NO_TIME:
            work = self._start(start, args, limit.total_seconds() if limit > _NO_TIME else None)
            if not options.asyncOp:
                work.wait()
            return work
        finished = Finished()
        try:
            results = shortcut and shortcut(self._blocking, self._ranks, args)
            if results is None:
                results = start(transfer := Transfer(self._blocking), *args)
                transfer.finish()
        except FAILURES as error:
            raise for_torch(error) from None
        finished._results = results
        return finished

    return method


def _barrier(transfer: Transfer, earlier: list[Work], options: Any) -> Tensors:
    transfer.requests.append(transfer.caller.barrier())
    transfer.earlier = earlier
    return []


def _all_of(transfer: Transfer, works: list[Work]) -> Tensors:
    transfer.requests += [request for work in works for request in work.requests]
    transfer.earlier = works
    return [tensor for work in works for tensor in work._results]


def _send(transfer: Transfer, tensor: Tensor, dest: int, tag: int) -> Tensors:
    group, x = transfer.caller._group, transfer.read(tensor)
    transfer.requests.append(messages.send_array(group, Mode.NONBLOCKING, x, dest, tag))
    return []


def _receive(transfer: Transfer, tensor: Tensor, source: int | None, tag: int) -> Tensors:
    group, out = transfer.caller._group, transfer.write(tensor)
    transfer.requests.append(messages.receive_array(group, Mode.NONBLOCKING, out, source, tag))
    return [tensor]


class ProcessGroupRoundel(dist.ProcessGroup):
    def __init__(self, options: Any, _: object = None) -> None:
        super().__init__(options.group_rank, options.group_size)  # type: ignore[call-arg]
        try:
            self._membership, self._group = membership.join(options)
        except FAILURES as error:
            raise for_torch(error) from None
        self._blocking = variant(self._group, Mode.BLOCKING, sized=True)
        self._background = variant(self._group, Mode.NONBLOCKING, sized=True)
        self._ranks: int = options.group_size
        self._name: str = options.group_id
        self._store = options.store
        self._batch: list[Work] | None = None
        functional.install(ProcessGroupRoundel)

    allreduce = _method(collectives.allreduce, c10d.AllreduceOptions, 1)
    allreduce_coalesced = _method(
        collectives.allreduce_coalesced, c10d.AllreduceCoalescedOptions, 1
    )
    reduce = _method(collectives.reduce, c10d.ReduceOptions, 1)
    broadcast = _method(collectives.broadcast, c10d.BroadcastOptions, 1)
    allgather = _method(collectives.allgather, c10d.AllgatherOptions, 2, 1)
    allgather_coalesced = _method(collectives.allgather_coalesced, c10d.AllgatherOptions, 2, 1)
    all_gather_single = _method(collectives.all_gather_single, c10d.AllgatherOptions, 0, 0)
    all_gather_single_coalesced = _method(
        collectives.all_gather_single_coalesced, c10d.AllgatherOptions, 1, 1
    )
    reduce_scatter = _method(collectives.reduce_scatter, c10d.ReduceScatterOptions, 1, 2)
    reduce_scatter_single = _method(
        collectives.reduce_scatter_single, c10d.ReduceScatterOptions, 0, 0
    )
    reduce_scatter_single_coalesced = _method(
        collectives.reduce_scatter_single_coalesced, c10d.ReduceScatterOptions, 1, 1
    )
    alltoall = _method(collectives.alltoall, c10d.AllToAllOptions, 1, 1)
    all_to_all_single = _method(collectives.all_to_all_single, c10d.AllToAllOptions, 0, 0, 0, 0)
    gather = _method(collectives.gather, c10d.GatherOptions, 2, 1)
    scatter = _method(collectives.scatter, c10d.ScatterOptions, 1, 2)
    _barrier_after = _method(_barrier, c10d.BarrierOptions, 0)

    # Older names, which parts of PyTorch still use.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None, timeout: Any = None) -> Any:  # type: ignore[override]
        """As with Gloo, a barrier also completes the collectives that were started before it."""
        earlier = [work for work in self._membership.pending(self._group) if work.is_collective]
        return self._barrier_after(earlier, opts or timeout)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        self.barrier(timeout).wait()

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        return self._start(_send, (only(tensors), dstRank, tag), is_collective=False)

    def recv(self, tensors: Tensors, srcRank: int | None, tag: int) -> Work:
        return self._start(_receive, (only(tensors), srcRank, tag), is_collective=False)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def _start_coalescing(self, device: torch.device) -> None:
        self._batch = []

    def _end_coalescing(self, device: torch.device) -> Work:
        """One work for all that has started since `_start_coalescing`."""
        works, self._batch = self._batch or [], None
        return self._start(_all_of, (works,), is_collective=False)

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        self._store = None
        self._membership.close(self._group)

    def abort(self) -> None:
        self._store = None
        self._membership.close(self._group, "an abort of the process group")

    def _start(
        self,
        start: Callable[..., Tensors],
        args: tuple[Any, ...],
        limit: float | None = None,
        is_collective: bool = True,
    ) -> Work:
        transfer = Transfer(self._background)
        work = Work(self._membership, transfer, limit, is_collective)
        try:
            work._results = start(transfer, *args)
        except FAILURES as error:
            raise for_torch(error) from None
        finally:
            if transfer.requests:  # even those of a coalesced call that was refused halfway
                self._membership.track(work)
        if transfer.after or transfer.last or transfer.earlier:
            work.watch()
        if self._batch is not None:
            self._batch.append(work)
        return work

    # The base class asks its C++ backends for the rest, and this group has none.

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def get_group_store(self) -> Any:
        return self._store

    def _get_backend(self, device: torch.device) -> Any:
        return self

    supports_splitting = supports_coalescing = supports_shrinking = False
    supports_time_estimate = False

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), *[torch.device("cuda")] * torch.cuda.is_available()]
