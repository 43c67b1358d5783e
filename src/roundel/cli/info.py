"""`roundel info`: what this machine allows, and which paths are in use."""

from __future__ import annotations

import argparse
import os
import platform
from importlib import metadata
from typing import TYPE_CHECKING

import numpy as np

from ..engine import native, segment
from ..engine.native import group_of
from ..host import cpu
from ..launch.join import environment
from ..launch.start.run import run
from ..runtime import messages
from ..selection import tuning
from ..version import __version__

if TYPE_CHECKING:
    from ..comm.communicator import Communicator


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It starts a job of two ranks to try the paths between them."


def main(args: argparse.Namespace) -> None:
    rows = {
        "Roundel": __version__,
        "Python": f"{platform.python_version()}, NumPy {np.__version__}",
        "Optional packages": ", ".join(map(_package, ["mpi4py", "torch", "ml_dtypes"])),
        "Machine": f"Linux {platform.release()} on {platform.machine()}",
        "Usable cores": str(cpu.usable_cores()),
        "Kernels": native.KERNELS,
        "Tuning": _tuning(),
        "Limits": f"{segment.MAX_RANKS:,} ranks on a machine, "
        f"{native.MAX_REQUESTS:,} requests in flight on a rank, tags up to {messages.MAX_TAG:,}",
        "Between machines": _route(),
    }
    _show(rows)  # first, since it still helps if no job can start
    _show(run(_try_paths, 2, timeout=60)[0])


def _show(rows: dict[str, str]) -> None:
    for name, value in rows.items():
        print(f"{name:<19}{value}", flush=True)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _package(name: str) -> str:
    return f"{name} {version}" if (version := _version(name)) else f"no {name}"


def _tuning() -> str:
    path = tuning.location()
    if path is None:
        return "off; the built-in rules choose algorithms"
    return str(path) if os.path.exists(path) else "none; `roundel tune` measures this machine"


def _route() -> str:
    if not _version("mpi4py"):
        return "not available; install mpi4py"
    return "MPI, and inside one too (ROUNDEL_ROUTE)" if environment.wants_mpi() else "MPI"


def _try_paths(comm: Communicator) -> dict[str, str]:
    job = group_of(comm).job
    shared = comm.empty(1 << 20, np.uint8)
    shared[:] = 1
    comm.allreduce(shared)
    readable = comm.allreduce(job.engine.can_read(1 - comm.rank), op=np.logical_and)
    comm.barrier()
    return {
        "Shared memory": "memfd, which has no name and takes no room in /dev/shm",
        "Long messages": "process_vm_readv or shared buffers, whichever measures faster"
        if readable
        else "shared buffers only, since process_vm_readv is refused",
        "comm.empty": "private arrays, since a limit leaves no room for shared ones"
        if shared.flags.owndata
        else "shared arrays, which peers read directly",
    }
