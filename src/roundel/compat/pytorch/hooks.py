"""Make the backend known to PyTorch.

PyTorch's entry points lead here, so `install` runs in every program that imports PyTorch, of any
version. It must import nothing more, and never fail. Only a program that has asked for Roundel
gets the changes of `patches.py`.
"""

from __future__ import annotations

import atexit
import os
import sys
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

from . import require
from .versions import NAME, OLDEST, version

_FOR_GLOO = "ROUNDEL_ACCEL_GLOO"
"""Is set under `roundel.accel`. As a variable, it reaches the processes that a program spawns."""
_WORLD = f"{__name__.partition('.')[0]}.launch.join.world"
"""The ranks that Roundel starts have imported this."""


@cache
def install() -> None:
    # Now, so that the exit handlers which the program registers later can still communicate.
    atexit.register(_end_all)
    with suppress(Exception):
        if version() >= OLDEST:
            _watch_names(sys.modules["torch.distributed"].Backend)


@cache
def register() -> None:
    """Not done for all: in PyTorch 2.13, any plug-in changes how "cpu:gloo" is set up."""
    require()
    install()
    import torch
    import torch.distributed as dist

    from . import patches

    patches.extend_rendezvous()
    patches.extend_groups(_names)
    # PyTorch puts a backend's buffers on any device but the CPU that it claims.
    devices = ["cpu", "cuda"] if torch.cuda.device_count() else ["cpu"]
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=devices)


def take_gloo_groups() -> None:
    """From now on Roundel serves the groups that ask for Gloo, here and in this one's children."""
    os.environ[_FOR_GLOO] = "1"


def _names() -> tuple[str, ...]:
    """Of the backends that Roundel serves."""
    return (NAME, "gloo") if os.environ.get(_FOR_GLOO) else (NAME,)


def _watch_names(backend: Any) -> None:
    """`init_process_group` and `new_group` begin by passing their backend's name to this class."""
    usual, is_compiling = backend.__new__, sys.modules["torch.compiler"].is_compiling

    def new(*args: Any, **keywords: Any) -> Any:
        name = usual(*args, **keywords)
        if not is_compiling() and isinstance(name, str) and _prepare_for(name):
            backend.__new__ = staticmethod(usual)
        return name

    backend.__new__ = staticmethod(new)


def _prepare_for(name: str) -> bool:
    """True once the backend is registered."""
    given = {part.rpartition(":")[2].strip() for part in name.split(",")}
    if "undefined" in given:  # PyTorch will choose, and for the CPU that is Gloo
        given.add("gloo")
    if given.intersection(_names()):
        register()
        return True
    if _WORLD in sys.modules:
        from . import patches

        try:
            patches.extend_rendezvous()
        except ImportError as error:  # PyTorch's own serves too, with the launcher's variables
            warnings.warn(str(error), RuntimeWarning, stacklevel=3)
    return False


def _create(options: Any, _: object) -> Any:
    from .process_group import ProcessGroupRoundel

    return ProcessGroupRoundel.join(options)


def _end_all() -> None:
    if membership := sys.modules.get(f"{__package__}.membership"):
        membership.end_all()
