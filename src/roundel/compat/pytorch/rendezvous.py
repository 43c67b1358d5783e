"""Let `init_process_group` start under `roundel run`, mpiexec and srun with no variables set.

PyTorch's `env://` refuses to go on without its four variables. Then this steps in, with the rank
and the size of `roundel.world()`. It also does where `roundel run` has chosen the master, since
PyTorch's own store would listen on every interface.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, NoReturn
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from ...comm.communicator import Communicator
from ...launch.join import environment, torch_variables, world

Handler = Callable[..., Iterator[tuple[Store, int, int]]]

_LOOPBACK = "127.0.0.1"
_MARK = "roundel/world"
_local_port: list[int] = []
"""Of the latest local store. That can't be asked, since rank 0 may be done with it already."""


def root_of(store: Store) -> Store:
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store


def is_of_world(store: Store) -> bool:
    """Whether PyTorch's global ranks are those of `roundel.world()`."""
    root = root_of(store)
    if isinstance(root, TCPStore) and root.host == _LOOPBACK and root.port in _local_port:
        return True
    return root is _NO_STORE or (world.current_job() is not None and root.check([_MARK]))


def meet(usual: Handler, url: str, **options: Any) -> Iterator[tuple[Store, int, int]]:
    given = dict(parse_qsl(urlparse(url).query))
    rank, size = (
        given.get(name) or os.environ.get(name.upper()) for name in ("rank", "world_size")
    )
    is_named = os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")
    has_master = is_named and not torch_variables.master_is_ours()
    comm = None if rank and size and has_master else _launched_world()
    if not comm or rank not in (None, str(comm.rank)) or size not in (None, str(comm.size)):
        yield from usual(url, **options)
        return
    if has_master:
        store, _, _ = next(usual(f"env://?rank={comm.rank}&world_size={comm.size}", **options))
        store.set(_MARK, "")
    elif world.world_job().spans_hosts:
        store = _NO_STORE
    else:
        store = _local_store(comm, options.get("timeout", dist.default_pg_timeout))
        _local_port[:] = [store.port]
    yield store, comm.rank, comm.size


def _launched_world() -> Communicator | None:
    if world.current_assignment() or world.current_job():
        return world.world()
    start = environment.detect()
    return world.world() if start and start.serves_mpi else None


def _local_store(comm: Communicator, timeout: timedelta) -> TCPStore:
    """A store on a free port, which only this machine can reach."""
    if comm.rank:
        return TCPStore(_LOOPBACK, comm.objects.bcast(None), comm.size, False, timeout)
    listener = socket.create_server((_LOOPBACK, 0), backlog=socket.SOMAXCONN)
    port = listener.getsockname()[1]
    comm.objects.bcast(port)
    # It waits for the others to connect, since it would be gone if this rank ended first.
    return TCPStore(_LOOPBACK, port, comm.size, True, timeout, master_listen_fd=listener.detach())


class _NoStore(Store):
    """For ranks on several machines that were given no address. Roundel needs no store there."""

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise RuntimeError(
            "this needs PyTorch's store, and ranks on several machines have none "
            "unless MASTER_ADDR and MASTER_PORT are set"
        )

    set = get = add = wait = check = compare_set = delete_key = num_keys = _refuse


_NO_STORE = _NoStore()
