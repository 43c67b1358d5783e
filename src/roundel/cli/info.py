"""`roundel info`: all that a bug report needs: versions, the machine, and the paths in use."""

from __future__ import annotations

import argparse
import os
import platform
import resource
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..engine import native, segment
from ..engine.native import group_of
from ..host import cpu, identity, memory, topology
from ..host.files import text_of
from ..launch.join import environment
from ..launch.start.run import run
from ..runtime import messages
from ..selection import tuning
from ..version import __version__

if TYPE_CHECKING:
    from ..comm.communicator import Communicator

_OPTIONAL = "mpi4py", "torch", "ml_dtypes"
_RESOURCES = "AS", "FSIZE", "NOFILE", "NPROC"
_KERNEL_SETTINGS = (
    "/proc/sys/kernel/yama/ptrace_scope",
    "/proc/sys/vm/overcommit_memory",
    "/sys/kernel/mm/transparent_hugepage/shmem_enabled",
)
_NAME_MPI = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.Get_library_version().splitlines()[0].partition(",")[0].strip("\\0"))
"""
"""It runs apart, as a broken library may crash."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It starts a job of two ranks to try the paths between them."


def main(args: argparse.Namespace) -> None:
    rows = {
        "Roundel": f"{__version__} in {Path(native.__file__).parents[1]}",
        "Python": _python(),
        "NumPy": np.__version__,
        "Optional packages": ", ".join(map(_package, _OPTIONAL)),
        "Machine": identity.describe(),
        "System": f"{platform.machine()}, {' '.join(platform.libc_ver())}",
        "Usable cores": f"{cpu.usable_cores()}; {_pairs(topology.census(topology.online()))}",
        "Usable memory": f"{memory.usable_bytes() / 2**30:.1f} GiB",
        "Resource limits": _resource_limits(),
        "Kernel settings": _pairs({Path(path).name: _setting(path) for path in _KERNEL_SETTINGS}),
        "Variables": _pairs(_variables()) or "none",
        "Kernels": native.KERNELS,
        "Tuning": _tuning(),
        "Limits": f"{segment.MAX_RANKS:,} ranks on a machine, "
        f"{native.MAX_REQUESTS:,} requests in flight on a rank, tags up to {messages.MAX_TAG:,}",
    }
    _show(rows)  # first, since it still helps if no library can load, or no job can start
    _show({"Between machines": _route()})
    _show(run(_try_paths, 2, timeout=60)[0])


def _show(rows: dict[str, str]) -> None:
    for name, value in rows.items():
        print(f"{name:<19}{value}", flush=True)


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _python() -> str:
    text = f"{platform.python_version()} at {sys.executable}"
    if sys.version_info >= (3, 13) and sysconfig.get_config_var("Py_GIL_DISABLED"):
        text += f", free-threaded, with the GIL {'on' if sys._is_gil_enabled() else 'off'}"
    return text


def _setting(path: str) -> str:
    """Of a list of choices, the one in brackets."""
    return text_of(path).rpartition("[")[2].partition("]")[0].strip() or "none"


def _resource_limits() -> str:
    soft = {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in _RESOURCES}
    return _pairs({name: limit if limit >= 0 else "none" for name, limit in soft.items()})


def _variables() -> dict[str, str]:
    """Those that bear on a job, and none that might hold a secret."""
    known = {*environment.LAUNCHER_VARIABLES, "LD_PRELOAD"}
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if name in known or name.startswith("ROUNDEL_") or name.endswith("_NUM_THREADS")
    }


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
    return str(path) if os.path.exists(path) else f"none at {path}; `roundel tune` writes it"


def _route() -> str:
    if not _version("mpi4py"):
        return "no MPI, for want of mpi4py"
    command = [sys.executable, "-P", "-c", _NAME_MPI]
    try:
        asked = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired as error:
        return f"no MPI, since mpi4py has not loaded one in {error.timeout:g} s"
    if asked.returncode:
        return f"no MPI, since mpi4py can't load one: {' '.join(asked.stderr.splitlines()[-1:])}"
    everywhere = ", and inside one too (ROUNDEL_ROUTE)" if environment.wants_mpi() else ""
    return f"MPI ({' '.join(asked.stdout.split())}){everywhere}"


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
