"""Make the backend known to PyTorch.

PyTorch's entry points lead here, so `install` runs in every program that imports PyTorch. It must
import nothing more, and change nothing for groups of other backends.
"""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from functools import cache, wraps
from typing import Any

from . import require
from .versions import NAME, has_python_backends

_FOR_GLOO = "ROUNDEL_ACCEL_GLOO"
"""Is set under `roundel.accel`. As a variable, it reaches the processes that a program spawns."""
_VARIABLES = "RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"

_installed = False


def install() -> None:
    global _installed
    import torch.distributed as dist  # this may itself lead here

    if _installed or not dist.is_available():
        return
    _installed = True
    # PyTorch's public function can add a scheme, but not extend one.
    handlers = sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
    handlers["env"] = _rendezvous(handlers["env"])
    module: Any = dist.distributed_c10d
    module._new_process_group_helper = _group_maker(module._new_process_group_helper)
    if not has_python_backends():  # then it also lets only Gloo run this
        module.monitored_barrier = _monitored_barrier(module.monitored_barrier)
        vars(dist)["monitored_barrier"] = module.monitored_barrier
    # Now, so that the exit handlers which the program registers later can still communicate.
    atexit.register(_end_all)


@cache
def register() -> None:
    """Not done for all: in PyTorch 2.13, any plug-in changes how "cpu:gloo" is set up."""
    require()
    install()
    import torch
    import torch.distributed as dist

    # PyTorch puts a backend's buffers on any device but the CPU that it claims.
    devices = ["cpu", "cuda"] if torch.cuda.device_count() else ["cpu"]
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=devices)


def take_gloo_groups() -> None:
    """From now on Roundel serves the groups that ask for Gloo, here and in this one's children."""
    os.environ[_FOR_GLOO] = "1"


def _create(options: Any, _: object) -> Any:
    from .process_group import ProcessGroupRoundel

    return ProcessGroupRoundel.join(options)


def _group_maker(usual: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(usual)
    def make(size: int, rank: int, ranks: Any, backend: str, *args: Any, **options: Any) -> Any:
        names = (NAME, "gloo") if os.environ.get(_FOR_GLOO) else (NAME,)
        if names == (NAME,) and NAME not in str(backend).lower():
            return usual(size, rank, ranks, backend, *args, **options)
        register()
        from .making import make_group

        def make_with(backend: str, **changes: Any) -> Any:
            return usual(size, rank, ranks, backend, *args, **options | changes)

        return make_group(make_with, backend, names)

    return make


def _rendezvous(usual: Callable[..., Any]) -> Callable[..., Any]:
    def meet(url: str, **options: Any) -> Any:
        may_be_our_rank = f"{__name__.partition('.')[0]}.launch.join.world" in sys.modules
        if all(map(os.environ.get, _VARIABLES)) and not may_be_our_rank:
            return usual(url, **options)
        from . import rendezvous

        return rendezvous.meet(usual, url, **options)

    return meet


def _monitored_barrier(usual: Callable[..., None]) -> Callable[..., None]:
    @wraps(usual)
    def barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        import torch.distributed as dist

        chosen: Any = dist.group.WORLD if group is None else group
        if not type(chosen).__module__.startswith(__package__):
            return usual(group, timeout, wait_all_ranks)
        limit = timedelta(seconds=timeout) if isinstance(timeout, float) else timeout
        chosen.monitored_barrier(limit, wait_all_ranks)

    return barrier


def _end_all() -> None:
    if membership := sys.modules.get(f"{__package__}.membership"):
        membership.end_all()
