"""Start the supervisor's process, and make sure that it ends.

This comes first and imports little, so that the supervisor loads NumPy while the launcher is
still importing what it needs and pickling the work.
"""

from __future__ import annotations

import fcntl
import marshal
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from ...host import cpu, syscalls
from .channel import Channel, pair
from .signals import PATIENCE, WARNINGS

_LONGEST_CLEAN_UP = 10.0  # seconds

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
)

# The search path comes first, since it may be the only way to find Roundel. The collector is off
# until the supervisor's imports are done, as they make many objects and next to no garbage.
_BOOT = (
    "import gc, marshal, sys; gc.disable(); file = open(int(sys.argv[1]), 'rb'); "
    "sys.path[:], *arguments = marshal.load(file); file.close(); "
    "from roundel.launch.start.supervisor import main; main(*arguments)"
)


_RANK = ["runtime.job", "comm.communicator"]
"""The modules that every rank needs."""


class Spawned:
    def __init__(self, process: subprocess.Popen[bytes], connection: Channel) -> None:
        self.process = process
        self.connection = connection


@contextmanager
def supervisor(
    ranks: int,
    *,
    for_call: bool,
    title: Sequence[str],
    pass_fds: Sequence[int] = (),
    python_flags: Sequence[str] = (),
) -> Iterator[Spawned]:
    """A supervisor that awaits its job. No rank outlives the block. `title` is shown by ps."""
    cores = cpu.within_quota(cpu.affinity())
    # With a core each, a program's ranks lose no time by importing NumPy themselves, and the
    # program can still set up its environment first.
    preload = [*_RANK, "launch.start.performing"] if for_call else _RANK * (ranks > cores)
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    with ExitStack() as cleanup:
        with ExitStack() as starting:
            connection, far_end = pair()
            cleanup.enter_context(connection)
            far_fd = _above_stdio(far_end.detach(), starting)
            boot = _above_stdio(syscalls.memfd_create("roundel-boot"), starting)
            path = [str(folder) for folder in sys.path]
            os.pwrite(boot, marshal.dumps((path, far_fd, os.getpid(), preload)), 0)
            # Ctrl-C must neither lose the new process here, nor show a traceback from its start.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*PATIENCE, *WARNINGS])
            starting.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            process = subprocess.Popen(
                [sys.executable, *flags, *python_flags, "-c", _BOOT, str(boot), *title],
                stdin=subprocess.DEVNULL if for_call else None,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[boot, far_fd, *pass_fds],
                env=_environment(max(1, cores // ranks)),
            )
            cleanup.enter_context(process)
            cleanup.callback(_end, process, connection, os.getpid())
        yield Spawned(process, connection)


def _end(process: subprocess.Popen[bytes], connection: socket.socket, launcher: int) -> None:
    if os.getpid() != launcher:  # a fork, which has no say
        return
    try:
        connection.shutdown(socket.SHUT_RDWR)  # it kills whatever is left, and exits
        process.terminate()  # in case it is still starting
        with suppress(subprocess.TimeoutExpired):
            process.wait(_LONGEST_CLEAN_UP)
    finally:
        process.kill()


def _above_stdio(fd: int, cleanup: ExitStack) -> int:
    """Move a descriptor out of the way, in case the launcher runs with a closed stdin."""
    try:
        moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(fd)
    cleanup.callback(os.close, moved)
    return moved


def _environment(threads: int) -> dict[str, str]:
    variables = dict(os.environ)
    if not any(variables.get(name) for name in _THREAD_COUNTS):
        # Every BLAS falls back on this one, so whichever a program sets for itself still wins.
        variables["OMP_NUM_THREADS"] = str(threads)
    return variables
