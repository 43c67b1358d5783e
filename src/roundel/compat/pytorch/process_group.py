"""The `ProcessGroup`. PyTorch calls these methods from Python and, by the same names, from C++."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from datetime import timedelta
from operator import attrgetter
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from ...engine.native import Caller, Request, run
from ...runtime.calls import Dialect, Mode, entry
from ...runtime.group import Group
from . import collectives, compiling, dispatcher, functional, membership
from .collectives import Tensors, only
from .compiling import uncompiled
from .errors import FAILURES, for_torch
from .overloads import in_full
from .tensors import tensors_in
from .transfer import Transfer
from .versions import NAME, has_python_backends
from .work import Finished, Work

_NO_TIME = timedelta(0)
_LEAST_TIME = timedelta(milliseconds=1)
_ROLES = {
    "source": ("input", "inputs"),
    "target": ("output", "outputs", "tensors"),
    "send_counts": ("input_splits",),
    "recv_counts": ("output_splits",),
    "options": ("options",),
}


class _GroupImpl(Caller):
    """What a process group needs to run its calls. It also remembers them."""

    def __init__(self, member_of: membership.Membership, group: Group) -> None:
        self.membership, self.group = member_of, group
        super().__init__(self.group)
        self.batch: list[Work] | None = None

    @uncompiled
    def work_on(self, request: Request, is_collective: bool = True) -> Work:
        return self.track(Work(self.membership.pending, self.group, [request], is_collective))

    @uncompiled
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


_DIRECT: dict[str, Callable[..., Any]] = {}
"""The methods as they run once it is settled that Roundel is to do so."""


def _public(name: str, method: Callable[..., Any], **how: Any) -> Any:
    """A method that first sees whether the call is for another backend or for the dispatcher."""

    @uncompiled
    def choose(self: ProcessGroupRoundel, run: Any, args: Any, keywords: Any) -> Any:
        tensors = tensors_in([*args, *keywords.values()])
        if dispatcher.is_needed(tensors):
            return dispatcher.call(self, name, args, keywords)
        if tensors and (others := self.others_for(tensors[0].device)):
            return getattr(others, name)(*args, **keywords)
        return run(self, *args, **keywords)

    @compiling.passed_over
    def public(self: ProcessGroupRoundel, *args: Any, **keywords: Any) -> Any:
        # The engine calls Python as it plans and waits, which must happen inside `choose`.
        return choose(self, _DIRECT[name] if compiling.is_active() else method, args, keywords)

    vars(public)["__signature__"] = inspect.signature(method)
    public.__name__ = public.__qualname__ = name
    _DIRECT[name] = entry(uncompiled(method), Dialect.TENSORS, **how)
    return entry(
        public, Dialect.TENSORS, guards=(compiling.is_active, *dispatcher.OBSERVERS), **how
    )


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
        # A remembered call tells its results only at its end, and `typed_if_half` needs them.
        is_half = not waits and describe is collectives.allreduce and results[0].dtype is torch.half
        if transfer.is_plain and not limit and not is_half:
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
    if describe is collectives.barrier:
        return entry(method, Dialect.TENSORS, read_options=read_options, **all_roles)
    return _public(describe.__name__, method, read_options=read_options, **all_roles)


def _message(impl: _GroupImpl, transfer: Transfer, results: Tensors) -> Any:
    if transfer.is_plain:
        return transfer.calls[0]._replace(repeats=True, wrap=_GroupImpl.work_on_message)
    return impl.start(transfer, results, None, is_collective=False)


class ProcessGroupRoundel(dist.ProcessGroup):
    def __init__(
        self, member_of: membership.Membership, group: Group, name: str, store: Any
    ) -> None:
        super().__init__(group.rank, len(group.members))  # type: ignore[call-arg]
        self._impl = _GroupImpl(member_of, group)
        self._membership, self._group = member_of, group
        self._name, self._store = name, store
        self.devices: list[str] = []
        """The types of device that Roundel serves. While there are none, PyTorch doesn't attach its
        flight recorder, which needs a backend of its own kind."""
        self.label = NAME
        """The backend that the program asked for, by which it knows the profiler's events."""
        self._others: Any = None
        self._connections: list[object] = []
        functional.install(ProcessGroupRoundel)

    @classmethod
    def join(cls, options: Any) -> ProcessGroupRoundel:
        try:
            return cls(*membership.join(options), options.group_id, options.store)
        except FAILURES as error:
            raise for_torch(error) from None

    def divide(self, devices: list[str], others: Any) -> None:
        """Serve these types of device. `others` is a group for further types, or None."""
        self.devices, self._others = devices, others
        if others is not None:
            self.bound_device_id = others.bound_device_id
            for device in others._device_types:
                backend = others._get_backend(device)
                kind = dist.Backend.backend_type_map.get(backend.name(), self.BackendType.CUSTOM)
                self._register_backend(device, kind, backend)
        if has_python_backends():
            self.connect()

    def others_for(self, device: torch.device) -> Any:
        """The group that serves a device, unless Roundel does."""
        if device.type in self.devices:
            return None
        if self._others is None or torch.device(device.type) not in self._others._device_types:
            raise RuntimeError(f"this process group has no backend for {device.type} tensors")
        return self._others

    def direct(self, method: str, *args: Any) -> Any:
        return _DIRECT[method](self, *args)

    def boxed(self) -> Any:
        """As an argument of operators. Until then, PyTorch 2.13 keeps its own kernels for them."""
        self.connect()
        return super().boxed()

    def connect(self) -> None:
        if not self._connections:
            self._connections = [dispatcher.connect(self, device) for device in self.devices]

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

    # Older names, which parts of PyTorch still use. C++ leads the others to the new names.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single

    @uncompiled
    def gather_single(self, output: torch.Tensor, input: torch.Tensor, opts: Any) -> Any:
        blocks = [list(output.view(self.size(), -1))] if opts.rootRank == self.rank() else []
        return self.gather(blocks, [input.reshape(-1)], opts)

    @uncompiled
    def barrier(self, opts: Any = None, timeout: Any = None) -> Any:  # type: ignore[override]
        (options,) = in_full(c10d.BarrierOptions, (), (opts or timeout,), {})
        if self._others is not None and options.device and options.device.type not in self.devices:
            return self._others.barrier(options)
        if dispatcher.is_needed([]):
            options.device = torch.device(self.devices[0])
            return dispatcher.call(self, "barrier", (options,), {})
        return self._barrier(options)

    def _barrier(self, options: Any) -> Any:
        """As with Gloo, a barrier also completes the collectives that were started before it."""
        earlier = [work for work in self._membership.pending.of(self._group) if work.is_collective]
        return self._barrier_after(tuple(earlier), options)

    _DIRECT["barrier"] = _barrier

    @uncompiled
    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """A barrier's own error already names the late ranks."""
        if others := self.others_for(torch.device("cpu")):
            others.monitored_barrier(timeout, wait_all_ranks)
        else:
            self._barrier(None if timeout is None else max(timeout, _LEAST_TIME)).wait()

    def _send(self, tensors: Tensors, dstRank: int, tag: int) -> Any:
        transfer = Transfer(self._group, Mode.NONBLOCKING)
        transfer.send(only(tensors), dstRank, tag)
        return _message(self._impl, transfer, [])

    def _recv(self, tensors: Tensors, srcRank: int | None, tag: int) -> Any:
        transfer = Transfer(self._group, Mode.NONBLOCKING)
        transfer.receive(only(tensors), srcRank, tag)
        return _message(self._impl, transfer, tensors)

    def _recv_anysource(self, tensors: Tensors, tag: int) -> Any:
        return self.direct("recv", tensors, None, tag)

    send = _public("send", _send, source="tensors", dest="dstRank", send_tag="tag")
    recv = _public("recv", _recv, target="tensors", sender="srcRank", recv_tag="tag")
    recv_anysource = _public("recv_anysource", _recv_anysource)

    def _start_coalescing(self, device: torch.device) -> None:
        if others := self.others_for(device):
            others._start_coalescing(device)
        else:
            self._impl.batch = []

    def _end_coalescing(self, device: torch.device) -> Any:
        """One work for all that has started since `_start_coalescing`."""
        if others := self.others_for(device):
            return others._end_coalescing(device)
        works, self._impl.batch = self._impl.batch or [], None
        transfer = Transfer(self._group, Mode.NONBLOCKING)
        transfer.earlier = works
        whole = Work(self._membership.pending, self._group, [], is_collective=False)
        whole.requests += [request for work in works for request in work.requests]
        whole.follow(transfer, None)
        self._impl.track(whole).watch()
        return whole

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: Any = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: list[torch.device] | None = None,
    ) -> ProcessGroupRoundel | None:
        """A group of these of this group's ranks, or None for a rank that is not among them."""
        if not ranks or len(set(ranks) & set(range(self.size()))) != len(ranks):
            raise ValueError(f"{ranks} is not a choice among the group's {self.size()} ranks")
        if not has_python_backends():
            ranks = sorted(ranks)  # as Gloo does until PyTorch 2.14
        name = group_name or f"{self._name}:split:{list(ranks)}"
        others = None
        if self._others is not None:
            others = self._others.split_group(ranks, timeout, opts, name, group_desc)
        if self.rank() not in ranks:
            return None
        members = [self._group.members[rank] for rank in ranks]
        limit = timeout.total_seconds() if timeout else self._group.timeout
        store = self._store and c10d.PrefixStore(f"{name}/", self._store)
        part = type(self)(
            self._membership, self._membership.open(name, members, limit), name, store
        )
        part.divide(self.devices, others)
        part.label = self.label
        part._set_group_desc(group_desc or f"{self.group_desc}:split")
        return part

    splitGroup = split_group

    def merge_remote_group(self, *args: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("Roundel can't merge process groups; make one with new_group")

    mergeRemoteGroup = merge_remote_group

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.timeout = timeout.total_seconds()
        if self._others is not None:
            self._others.set_timeout(timeout)

    def shutdown(self) -> None:
        self._store = None
        self._membership.close(self._group)
        if self._others is not None:
            self._others.shutdown()

    def abort(self) -> None:
        self._store = None
        self._membership.close(self._group, "an abort of the process group")
        if self._others is not None:
            self._others.abort()

    # The base class asks its C++ backends for the rest, and this group may have none.

    def getBackendName(self) -> str:
        """Never "gloo": by that name, C++ would take the group for one of Gloo's."""
        return NAME

    def _get_backend_name(self) -> str:
        """`ShardedTensor` asks this, and takes any backend but Gloo for one of GPUs."""
        return "gloo" if self._others is None else str(self._others._get_backend_name())

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def get_group_store(self) -> Any:
        return self._store

    def _get_backend(self, device: torch.device) -> Any:
        others = self.others_for(device)
        return others._get_backend(device) if others else self

    def _set_sequence_number_for_group(self) -> None:
        """The ranks' numbers agree from the start."""

    def _get_sequence_number_for_group(self) -> int:
        return self._group.upcoming

    @property
    def options(self) -> Any:
        """Frameworks read the time limit from here."""
        seconds = self._group.timeout
        return c10d.Backend.Options(NAME, timedelta(seconds=seconds) if seconds else _NO_TIME)

    supports_splitting = supports_coalescing = supports_shrinking = False
    supports_time_estimate = False

    @property
    def _device_types(self) -> list[torch.device]:
        theirs = [] if self._others is None else self._others._device_types
        return [*map(torch.device, self.devices), *theirs]
