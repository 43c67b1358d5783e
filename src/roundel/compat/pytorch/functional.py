"""Kernels for the two functional collectives whose own can't call a process group in Python.

Compiled graphs use them. Groups of other backends still get PyTorch's kernels.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .compiling import uncompiled

_NAMESPACE = "_c10d_functional"


@cache
def install(ours: type) -> object:
    """The kernels last for as long as the result does."""
    library: Any = torch.library.Library(_NAMESPACE, "IMPL")  # type: ignore[no-untyped-call]
    for name, kernel in ("all_gather_into_tensor_out", _gather_into), ("batch_p2p_ops", _batch):
        for device in ("CPU", "CUDA"):
            usual = torch.library.get_kernel(f"{_NAMESPACE}::{name}", device)
            library.impl(name, partial(_choose, ours, kernel, usual), device, with_keyset=True)
    return library


@uncompiled
def _choose(
    ours: type, kernel: Callable[..., Any], usual: Any, keys: Any, *args: Any, **keywords: Any
) -> Any:
    *operands, group = args
    if isinstance(group, str):
        group = c10d._resolve_process_group(group)  # type: ignore[arg-type]
    elif isinstance(group, torch.ScriptObject):
        group = dist.ProcessGroup.unbox(group)
    if isinstance(group, ours):
        return kernel(group, *operands, **keywords)
    return usual.call_boxed(keys, *args, **keywords)


def _gather_into(group: Any, input: Tensor, group_size: int, *, out: Tensor) -> Tensor:
    c10d._register_work(out, group.all_gather_single(out, input))
    return out


def _batch(
    group: Any, names: list[str], peers: list[int], tags: list[int], tensors: list[Tensor]
) -> list[Tensor]:
    if unknown := set(names) - {"isend", "irecv"}:
        raise ValueError(f"a batch holds 'isend' and 'irecv', not {unknown.pop()!r}")
    calls = list(zip(names, tensors, peers, tags, strict=True))
    operators = getattr(torch.ops, _NAMESPACE)
    return [getattr(operators, name)(*args, group.group_name) for name, *args in calls]
