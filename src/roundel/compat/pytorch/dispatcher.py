"""The way through PyTorch's dispatcher, for calls that something observes.

Tracers, dispatch modes and the profiler see only operators, and only those know meta and fake
tensors. The dispatcher takes several times as long as a short collective, so a call goes through
it just when one of these is in play. It comes back to the group's `direct` method.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from datetime import timedelta
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch._subclasses.fake_tensor import is_fake
from torch.utils import _python_dispatch

from . import profiling
from .compiling import uncompiled
from .tensors import tensors_in
from .versions import NAME, has_python_backends

OBSERVERS: tuple[Callable[[], object], ...] = (
    torch._C._len_torch_dispatch_stack,
    partial(getattr, _python_dispatch, "_is_in_torch_dispatch_mode"),  # also pre-dispatch modes
    torch._C._is_tracing,
    torch._C._are_functorch_transforms_active,
    profiling.is_active,
)
"""Each says whether something observes the calls, and none runs Python."""


class _Operator(NamedTuple):
    name: str
    event: str
    """What the profiler calls it, as with Gloo."""
    options: type | None = None


_OPERATORS = {
    "allreduce": _Operator("allreduce_", "all_reduce", c10d.AllreduceOptions),
    "allreduce_coalesced": _Operator(
        "allreduce_coalesced_", "all_reduce", c10d.AllreduceCoalescedOptions
    ),
    "reduce": _Operator("reduce_", "reduce", c10d.ReduceOptions),
    "broadcast": _Operator("broadcast_", "broadcast", c10d.BroadcastOptions),
    "allgather": _Operator("allgather_", "all_gather", c10d.AllgatherOptions),
    "allgather_coalesced": _Operator("allgather_coalesced_", "all_gather", c10d.AllgatherOptions),
    "all_gather_single": _Operator("_allgather_base_", "all_gather", c10d.AllgatherOptions),
    "all_gather_single_coalesced": _Operator(
        "allgather_into_tensor_coalesced_", "all_gather", c10d.AllgatherOptions
    ),
    "reduce_scatter": _Operator("reduce_scatter_", "reduce_scatter", c10d.ReduceScatterOptions),
    "reduce_scatter_single": _Operator(
        "_reduce_scatter_base_", "reduce_scatter", c10d.ReduceScatterOptions
    ),
    "reduce_scatter_single_coalesced": _Operator(
        "reduce_scatter_tensor_coalesced_", "reduce_scatter", c10d.ReduceScatterOptions
    ),
    "alltoall": _Operator("alltoall_", "all_to_all", c10d.AllToAllOptions),
    "all_to_all_single": _Operator("alltoall_base_", "all_to_all", c10d.AllToAllOptions),
    "gather": _Operator("gather_", "gather", c10d.GatherOptions),
    "scatter": _Operator("scatter_", "scatter", c10d.ScatterOptions),
    "barrier": _Operator("barrier", "barrier", c10d.BarrierOptions),
    "send": _Operator("send", "send"),
    "recv": _Operator("recv_", "recv"),
    "recv_anysource": _Operator("recv_any_source_", "recvAnySource"),
}
_FIELDS = {
    "reduce_op": "reduceOp",
    "root_rank": "rootRank",
    "async_op": "asyncOp",
    "timeout": "timeout",
    "device_ids": "device_ids",
}
"""The parameters of operators that a method takes among its options."""
_UNUSED = "root_tensor", "sparse_indices"
_LAST_KEY = torch._C.DispatchKey.BackendSelect
_MILLISECOND = timedelta(milliseconds=1)


class _Latest(threading.local):
    call: tuple[list[Any], list[Any]] | None = None
    """The works and the arguments of the call that this thread has given to the dispatcher."""


_latest = _Latest()


def is_needed(tensors: list[Tensor]) -> bool:
    return any(each() for each in OBSERVERS) or any(t.is_meta or is_fake(t) for t in tensors)


def call(group: Any, method: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Make a call as a plain `ProcessGroup` does."""
    group.connect()
    works: list[Any] = []
    _latest.call = works, [*args, *keywords.values()]
    try:
        work = _inherited(method)(group, args, keywords)
    finally:
        _latest.call = None
    # What C++ hands back has lost the work's result, its source and the class of its error.
    return works[-1] if works else work


@cache
def _inherited(method: str) -> Callable[..., Any]:
    """C++ passes over our override only if it is called from a function of the same name."""

    def inherited(self: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return getattr(dist.ProcessGroup, method)(self, *args, **keywords)

    inherited.__code__ = inherited.__code__.replace(co_name=method)
    return inherited


def connect(group: Any, device: str) -> object:
    """Make the operators reach the group, for as long as the result lives."""
    if not has_python_backends():
        return _kernels(group.__class__)
    backend = _Backend(group)
    group._register_backend(torch.device(device), dist.ProcessGroup.BackendType.CUSTOM, backend)
    return backend


@uncompiled
def _serve(group: Any, method: str, *args: Any) -> Any:
    work = _profiled(group, method, args) if profiling.is_active() else group.direct(method, *args)
    if _latest.call:
        _latest.call[0].append(work)
    return work


def _profiled(group: Any, method: str, args: tuple[Any, ...]) -> Any:
    operands = [tensors_in(each) for each in args if isinstance(each, Tensor | list)]
    name = f"{group.label}:{_OPERATORS[method].event}"
    # The inputs follow the outputs, if there are both.
    event = profiling.Event(name, operands[:2][-1] if operands else [])
    try:
        work = group.direct(method, *args)
    except BaseException:
        event.end()
        raise
    work.end_with(event)
    return work


def _overload(method: str) -> Any:
    return getattr(torch.ops.c10d, _OPERATORS[method].name).default


def _as_field(name: str, argument: Any) -> Any:
    if name != "reduce_op":
        return argument * _MILLISECOND if name == "timeout" else argument
    kind = dist.ReduceOp.RedOpType(argument.op())
    if kind != dist.ReduceOp.PREMUL_SUM:
        return kind
    for given in _latest.call[1] if _latest.call else ():  # the argument hides its factor
        if hasattr(given, "reduceOp"):
            return given.reduceOp
    raise NotImplementedError("a traced graph with ReduceOp.PREMUL_SUM needs PyTorch 2.14")


class _Backend(c10d.Backend):
    """From PyTorch 2.14 on, the operators' own kernels call this."""

    def __init__(self, group: Any) -> None:
        super().__init__(group.rank(), group.size())
        for method in _OPERATORS:
            setattr(self, method, partial(_serve, weakref.proxy(group), method))

    def getBackendName(self) -> str:
        return NAME


@cache
def _kernels(ours: type) -> object:
    """For PyTorch 2.13. They stand just before its own, which groups of other backends still get.

    Only that way can those run without the GIL, as they must: Gloo's threads take it while they
    hold a lock that each call needs.
    """
    library: Any = torch.library.Library("c10d", "IMPL")  # type: ignore[no-untyped-call]
    for method, operator in _OPERATORS.items():
        library.impl(
            operator.name, partial(_kernel, ours, method), _LAST_KEY.name, with_keyset=True
        )
    return library


@uncompiled
def _kernel(ours: type, method: str, keys: Any, *values: Any) -> Any:
    operator, kind, keys = _overload(method), _OPERATORS[method].options, keys.remove(_LAST_KEY)
    schema, device = operator._schema, keys.highestPriorityTypeId().name.removeprefix("Sparse")
    given = dict(zip((argument.name for argument in schema.arguments), values, strict=False))
    group: Any = dist.ProcessGroup.unbox(given.pop("process_group"))
    if not isinstance(group, ours) or device.lower() not in vars(group)["devices"]:
        return operator.redispatch(keys, *values)
    args = [value for name, value in given.items() if name not in (*_FIELDS, *_UNUSED)]
    if kind:
        args = [options := kind()] if method == "barrier" else [*args, options := kind()]
        for name in given.keys() & _FIELDS.keys():
            setattr(options, _FIELDS[name], _as_field(name, given[name]))
    work = _serve(group, method, *args)
    # C++ would keep a work of ours without its Python half.
    future = work.future(is_wanted=not _latest.call)  # `call` hands out the work itself
    boxed = c10d._create_work_from_future(future).boxed()  # type: ignore[attr-defined]
    return (values[0], boxed) if len(schema.returns) == 2 else boxed
