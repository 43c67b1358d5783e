"""The `ProcessGroup`. PyTorch calls these methods from Python and, by the same names, from C++."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from datetime import timedelta
from operator import attrgetter
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from ...engine.native import Caller, Request, run
from ...runtime.calls import Dialect, Mode, entry
from . import collectives, functional, membership
from .collectives import Tensors, only
from .errors import FAILURES, for_torch
from .overloads import in_full
from .transfer import Transfer
from .work import Finished, Work

NAME = "roundel"
_NO_TIME = timedelta(0)
_ROLES = {
    "source": ("input", "inputs"),
    "target": ("output", "outputs", "tensors"),
    "send_counts": ("input_splits",),
    "recv_counts": ("output_splits",),
    "options": ("options",),
}


class _GroupImpl(Caller):
    """What a process group needs to run its calls. It also remembers them."""

    def __init__(self, options: Any) -> None:
        self.membership, self.group = membership.join(options)
        super().__init__(self.group)
        self.batch: list[Work] | None = None

    def work_on(self, request: Request, is_collective: bool = True) -> Work:
        return self.track(Work(self.membership.pending, self.group, [request], is_collective))

    def work_on_message(self, request: Request) -> Work:
        return self.work_on(request, is_collective=False)

    def track(self, work: Work) -> Work:
        self.membership.pending.add(work)
        if self.batch is not None:
            self.batch.append(work)
        return work

    def start(
        self, transfer: Transfer, results: Tensors, limit: float | None, is_collective: bool = True
    ) -> Work:
        work = Work(self.membership.pending, self.group, [], is_collective, limit)
        work.follow(transfer, results)
        try:
            work.requests.extend(run(self, call) for call in transfer.calls)
        finally:
            self.track(work)  # even if only some of the calls could start
        if transfer.after or transfer.last or transfer.earlier:
            work.watch()
        return work


def _method(describe: Callable[..., Tensors], kind: type, *depths: int, **roles: str) -> Any:
    """A collective that takes operands in `depths` lists each, and then options of this `kind`.

    `roles` are those that the names of its parameters don't tell.
    """
    fields = [name for name in ("rootRank", "reduceOp") if hasattr(kind, name)]
    read_options = attrgetter("asyncOp", "timeout", *fields)

    def method(self: ProcessGroupRoundel, *args: Any, **keywords: Any) -> Any:
        in_short = keywords or len(args) != len(depths) + 1 or type(args[-1]) is not kind
        *operands, options = in_full(kind, depths, args, keywords) if in_short else args
        limit = options.timeout.total_seconds() if options.timeout > _NO_TIME else None
        impl, waits = self._impl, not options.asyncOp
        transfer = Transfer(impl.group, Mode.BLOCKING if waits and not limit else Mode.NONBLOCKING)
        try:
            results = describe(transfer, *operands, options)
        except FAILURES as error:
            raise for_torch(error) from None
        if transfer.is_plain and not limit:
            # The options' own `reduceOp` may change with them, so its constant is kept.
            wanted = tuple(getattr(value, "op", value) for value in read_options(options))
            wrap = Finished if waits else _GroupImpl.work_on
            return transfer.calls[0]._replace(repeats=not in_short, wrap=wrap, options=wanted)
        if transfer.mode is Mode.NONBLOCKING:
            work = impl.start(transfer, results, limit)
            if waits:
                work.wait()
            return work
        for call in transfer.calls:
            run(impl, call)
        transfer.finish()
        return Finished.of(results)

    signature = inspect.signature(describe)
    vars(method)["__signature__"] = signature
    named = {role: name for role in _ROLES for name in _ROLES[role] if name in signature.parameters}
    all_roles: dict[str, Any] = named | roles
    return entry(method, Dialect.TENSORS, read_options=read_options, **all_roles)


def _message(impl: _GroupImpl, transfer: Transfer, results: Tensors) -> Any:
    if transfer.is_plain:
        return transfer.calls[0]._replace(repeats=True, wrap=_GroupImpl.work_on_message)
    return impl.start(transfer, results, None, is_collective=False)


class ProcessGroupRoundel(dist.ProcessGroup):
    def __init__(self, options: Any, _: object = None) -> None:
        super().__init__(options.group_rank, options.group_size)  # type: ignore[call-arg]
        try:
            self._impl = _GroupImpl(options)
        except FAILURES as error:
            raise for_torch(error) from None
        self._membership, self._group = self._impl.membership, self._impl.group
        self._name: str = options.group_id
        self._store = options.store
        functional.install(ProcessGroupRoundel)

    allreduce = _method(collectives.allreduce, c10d.AllreduceOptions, 1)
    allreduce_coalesced = _method(
        collectives.allreduce_coalesced, c10d.AllreduceCoalescedOptions, 1
    )
    reduce = _method(collectives.reduce, c10d.ReduceOptions, 1)
    broadcast = _method(collectives.broadcast, c10d.BroadcastOptions, 1)
    allgather = _method(collectives.allgather, c10d.AllgatherOptions, 2, 1, target="lists")
    allgather_coalesced = _method(
        collectives.allgather_coalesced, c10d.AllgatherOptions, 2, 1, target="lists"
    )
    all_gather_single = _method(collectives.all_gather_single, c10d.AllgatherOptions, 0, 0)
    all_gather_single_coalesced = _method(
        collectives.all_gather_single_coalesced, c10d.AllgatherOptions, 1, 1
    )
    reduce_scatter = _method(
        collectives.reduce_scatter, c10d.ReduceScatterOptions, 1, 2, source="lists"
    )
    reduce_scatter_single = _method(
        collectives.reduce_scatter_single, c10d.ReduceScatterOptions, 0, 0
    )
    reduce_scatter_single_coalesced = _method(
        collectives.reduce_scatter_single_coalesced, c10d.ReduceScatterOptions, 1, 1
    )
    alltoall = _method(collectives.alltoall, c10d.AllToAllOptions, 1, 1)
    all_to_all_single = _method(collectives.all_to_all_single, c10d.AllToAllOptions, 0, 0, 0, 0)
    gather = _method(collectives.gather, c10d.GatherOptions, 2, 1, target="lists")
    scatter = _method(collectives.scatter, c10d.ScatterOptions, 1, 2, source="lists")
    _barrier_after = _method(collectives.barrier, c10d.BarrierOptions, 0)

    # Older names, which parts of PyTorch still use.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None, timeout: Any = None) -> Any:  # type: ignore[override]
        """As with Gloo, a barrier also completes the collectives that were started before it."""
        earlier = [work for work in self._membership.pending.of(self._group) if work.is_collective]
        return self._barrier_after(tuple(earlier), opts or timeout)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        self.barrier(timeout).wait()

    def _send(self, tensors: Tensors, dstRank: int, tag: int) -> Any:
        transfer = Transfer(self._group, Mode.NONBLOCKING)
        transfer.send(only(tensors), dstRank, tag)
        return _message(self._impl, transfer, [])

    def _recv(self, tensors: Tensors, srcRank: int | None, tag: int) -> Any:
        transfer = Transfer(self._group, Mode.NONBLOCKING)
        transfer.receive(only(tensors), srcRank, tag)
        return _message(self._impl, transfer, tensors)

    send = entry(_send, Dialect.TENSORS, source="tensors", dest="dstRank", send_tag="tag")
    recv = entry(_recv, Dialect.TENSORS, target="tensors", sender="srcRank", recv_tag="tag")

    def recv_anysource(self, tensors: Tensors, tag: int) -> Any:
        return self.recv(tensors, None, tag)

    def _start_coalescing(self, device: torch.device) -> None:
        self._impl.batch = []

    def _end_coalescing(self, device: torch.device) -> Work:
        """One work for all that has started since `_start_coalescing`."""
        works, self._impl.batch = self._impl.batch or [], None
        transfer = Transfer(self._group, Mode.NONBLOCKING)
        transfer.earlier = works
        whole = Work(self._membership.pending, self._group, [], is_collective=False)
        whole.requests += [request for work in works for request in work.requests]
        whole.follow(transfer, None)
        self._impl.track(whole).watch()
        return whole

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        self._store = None
        self._membership.close(self._group)

    def abort(self) -> None:
        self._store = None
        self._membership.close(self._group, "an abort of the process group")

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
