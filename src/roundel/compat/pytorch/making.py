"""Make a group in which Roundel serves some devices, and other backends may serve the rest.

PyTorch stops at the first backend that is a whole `ProcessGroup`, as ours is. So the others are
made first, as a group of their own that only ours knows of.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch.distributed.distributed_c10d import BackendConfig, _world

from .versions import NAME


def make_group(make: Callable[..., Any], backend: str, names: tuple[str, ...]) -> tuple[Any, Any]:
    """The group and its store. `make` is PyTorch's way, and Roundel serves the backends `names`."""
    config = BackendConfig(dist.Backend(backend))
    backends = config.get_device_backend_map()
    ours = {device: NAME for device, name in backends.items() if name in names}
    theirs = {device: str(name) for device, name in backends.items() if device not in ours}
    if not ours:
        return make(backend)  # type: ignore[no-any-return]
    known, others = set(_world.pg_map), None
    if theirs:
        others, store = make(_spelt_out(theirs))
        if not _is_new(others, known):
            return others, store
        _forget(others)
    group, store = make(_spelt_out(ours), device_id=None, backend_options=None)
    if _is_new(group, known):
        group.divide(list(ours), others)
        group.label = str(backends[next(iter(ours))])
        if others in (recorders := getattr(_world, "pg_flight_recorder_hooks", {})):
            recorders[group] = recorders.pop(others)  # so that it ends with the group
        _world.pg_map[group] = backend, store
        _world.pg_backend_config[group] = str(config)
    return group, store


def _spelt_out(backends: dict[str, str]) -> str:
    return ",".join(f"{device}:{name}" for device, name in backends.items())


def _is_new(group: object, known: set[Any]) -> bool:
    """A rank outside the group gets a number, and a tag may name a group that exists."""
    return isinstance(group, dist.ProcessGroup) and group not in known


def _forget(group: Any) -> None:
    c10d._unregister_process_group(group.group_name)
    for table in (_world.pg_map, _world.pg_names, _world.pg_backend_config, _world.pg_to_tag):
        del table[group]
    for groups in _world.tags_to_pg.values():
        groups[:] = [each for each in groups if each is not group]
