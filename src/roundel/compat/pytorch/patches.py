"""What Roundel changes in `torch.distributed`, where that has no public way to extend it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from datetime import timedelta
from functools import cache, wraps
from types import FunctionType
from typing import Any

import torch
import torch.distributed as dist

from .versions import NAME, has_python_backends


@cache
def extend_rendezvous() -> None:
    """PyTorch's public function can add a scheme, but not extend one."""
    handlers = _private("rendezvous", "_rendezvous_handlers")
    usual = handlers["env"]

    def meet(url: str, **options: Any) -> Any:
        from . import rendezvous

        return rendezvous.meet(usual, url, **options)

    handlers["env"] = meet


@cache
def extend_groups(served: Callable[[], tuple[str, ...]]) -> None:
    """`served` gives the names of the backends that Roundel is to serve."""
    usual = _private("distributed_c10d", "_new_process_group_helper")

    @wraps(usual)
    def make(size: int, rank: int, ranks: Any, backend: str, *args: Any, **options: Any) -> Any:
        names = served()
        if names == (NAME,) and NAME not in str(backend).lower():
            return usual(size, rank, ranks, backend, *args, **options)
        from .making import make_group

        def make_with(backend: str, **changes: Any) -> Any:
            return usual(size, rank, ranks, backend, *args, **options | changes)

        return make_group(make_with, backend, names)

    vars(dist.distributed_c10d)["_new_process_group_helper"] = make
    if not has_python_backends():
        _open_monitored_barrier(dist.monitored_barrier)
        _open_set_timeout()


def _open_set_timeout() -> None:
    """PyTorch 2.13 would only warn, and keep the old limit."""
    usual = _private("distributed_c10d", "_set_pg_timeout")

    @wraps(usual)
    def set_timeout(timeout: timedelta, group: Any = None) -> None:
        chosen: Any = dist.group.WORLD if group is None else group
        if _is_ours(chosen):
            chosen.set_timeout(timeout)
        else:
            usual(timeout, group)

    vars(dist.distributed_c10d)["_set_pg_timeout"] = set_timeout


def _is_ours(group: object) -> bool:
    return type(group).__module__.startswith(__package__)


def _open_monitored_barrier(function: Any) -> None:
    """PyTorch 2.13 lets only Gloo run it. It changes in place, as it may be imported by name."""
    usual = FunctionType(function.__code__, function.__globals__)

    def barrier(group: Any, timeout: Any, wait_all_ranks: bool) -> None:
        chosen: Any = dist.group.WORLD if group is None else group
        if _is_ours(chosen):
            limit = timedelta(seconds=timeout) if isinstance(timeout, float) else timeout
            chosen.monitored_barrier(limit, wait_all_ranks)
        else:
            usual(group, timeout, wait_all_ranks)

    def monitored_barrier(group: Any, timeout: Any, wait_all_ranks: bool, *, _run: Any) -> None:
        _run(group, timeout, wait_all_ranks)

    function.__code__, function.__kwdefaults__ = monitored_barrier.__code__, {"_run": barrier}


def _private(module: str, name: str) -> Any:
    try:
        return getattr(sys.modules[f"torch.distributed.{module}"], name)
    except (KeyError, AttributeError):
        raise ImportError(
            f"this Roundel doesn't work with PyTorch {torch.__version__}, which has no "
            f"torch.distributed.{module}.{name}"
        ) from None
