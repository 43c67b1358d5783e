"""`roundel run`: start a script or a module on several ranks."""

from __future__ import annotations

import argparse
import errno
import os
import select
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from ..host import cpu, processes, topology
from ..launch.arguments import check_ranks
from ..launch.start import outcome, spawn, wire
from ..launch.start.debugger import read_descriptor
from ..launch.start.launcher import Launcher, Terminated
from ..launch.start.output import Lines
from ..launch.start.signals import PATIENCE, WARNINGS
from ..selection import tuning
from . import programs

_LONGEST_GRACE = 86400
_SECOND_THOUGHT = 1.0  # seconds after which another Ctrl-C ends the job at once


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s -n RANKS [options] [python [FLAGS]] (SCRIPT | -m MODULE | -c CODE) [ARGS ...]"
    )
    parser.allow_abbrev = False
    add = parser.add_argument
    add("-n", "-np", "--ranks", type=int, required=True, help="the number of ranks")
    add("--bind", action="store_true", help="pin each rank to cores of its own")
    add("--label", action="store_true", help="start each line of output with its rank")
    add("--timeout", type=_seconds, metavar="SECONDS", help="the longest that a rank may wait")
    add("--grace", type=_seconds, metavar="SECONDS", help="the time ranks get to end by themselves")
    add("--keep-going", action="store_true", help="let the other ranks go on when one fails")
    add("--mpi4py", action="store_true", help="make `import mpi4py` give Roundel's stand-in")
    add("--share-arrays", action="store_true", help="make large arrays where peers can read them")
    add("--trace", metavar="FILE.json", help="record every call, for viewing in Perfetto")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("-c", dest="code", nargs=argparse.REMAINDER, help="run some code, as python -c does")
    add("script", nargs=argparse.REMAINDER, help="a script, also one on PATH, and its arguments")


def _seconds(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        from .quantities import parse_seconds  # only now, since most jobs can start without it

        return parse_seconds(text)


def main(args: argparse.Namespace) -> int:
    spec = _spec(args)
    if args.trace is None:
        return _run(spec, args)
    from .tracing import traced

    with traced(args.trace, spec.ranks) as recording:
        assert isinstance(spec.work, wire.Program)
        return _run(spec._replace(work=spec.work._replace(recording=recording)), args)


def _run(spec: wire.JobSpec, args: argparse.Namespace) -> int:
    stdout, stderr = (
        Lines(partial(_write, fd), labels=args.label, interactive=os.isatty(fd) or args.ranks == 1)
        for fd in (1, 2)
    )
    shown: set[int] = set()

    def show(failure: outcome.Failure) -> None:
        shown.add(failure.rank)
        stderr.add(None, _describe(failure).encode(errors="backslashreplace"))

    def show_at_once(failure: outcome.Failure) -> None:
        if spec.keep_going:
            show(failure if failure.blames is None else failure._replace(traceback=""))

    # This finishes the imports. Python may swallow a Ctrl-C inside one, or exit by SIGINT later.
    tuning.read_text()
    try:
        with _signals_as_exceptions(spec.grace), _supervisor(spec) as supervisor:
            launcher = Launcher(supervisor, spec, (stdout, stderr), read_descriptor, show_at_once)
            with _warnings_passed_on(launcher) as begin:
                launcher.run(begin)
        if not launcher.failures:
            return 0
        cause = outcome.first_cause(launcher.failures, spec.ranks)
        if cause.rank not in shown:
            show(cause)
        return cause.status
    except Terminated as terminated:
        return 128 + terminated.signum


def _spec(args: argparse.Namespace) -> wire.JobSpec:
    check_ranks(args.ranks, "-n")
    if args.timeout is not None and not 0 < args.timeout < float("inf"):
        raise ValueError(f"--timeout must be a positive number of seconds, not {args.timeout}")
    if args.grace is not None and not 0 <= args.grace <= _LONGEST_GRACE:
        raise ValueError(f"--grace must be from 0 to {_LONGEST_GRACE} seconds, not {args.grace}")
    words = args.script  # argparse cuts the arguments of -m and -c at "--"
    for flag, given in ("-m", args.module), ("-c", args.code):
        words = words if given is None else [flag, *given, *words]
    program = programs.read(words[words[:1] == ["--"] :])._replace(shares_arrays=args.share_arrays)
    if args.mpi4py:
        from ..compat.mpi4py import shim  # only now, since most jobs can start without it

        program = program._replace(install_mpi4py=shim.install)
    cores = tuple(topology.share_out(args.ranks, cpu.affinity())) if args.bind else ()
    return wire.JobSpec(program, args.ranks, args.timeout, args.keep_going, args.grace, cores)


def _supervisor(spec: wire.JobSpec) -> AbstractContextManager[spawn.Spawned]:
    assert isinstance(spec.work, wire.Program)
    fds = processes.inherited_descriptors()
    return spawn.supervisor(
        spec.ranks,
        for_call=False,
        title=spec.work.argv[:1],
        pass_fds=fds,
        python_flags=spec.work.python_flags,
    )


def _describe(failure: outcome.Failure) -> str:
    headline = failure.reason.partition("\n")[0] if failure.traceback else failure.reason
    return f"{failure.traceback}roundel run: rank {failure.rank} {headline}\n"


@contextmanager
def _warnings_passed_on(launcher: Launcher) -> Iterator[Callable[[], None]]:
    """Gives what to call when the job has started. Until then, these signals wait."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, WARNINGS)

    def begin() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    before = {each: signal.signal(each, lambda s, _: launcher.pass_on(s)) for each in WARNINGS}
    try:
        yield begin
    finally:
        begin()
        for signum, handler in before.items():
            signal.signal(signum, handler)


@contextmanager
def _signals_as_exceptions(grace: float | None) -> Iterator[None]:
    def stop(signum: int, _: object) -> None:
        # A repeated signal, as `timeout` sends, must not cut the ranks' time short. The alarm
        # ends this process even if it is stuck writing to a pipe that nobody reads.
        signal.signal(signum, partial(repeated, time.monotonic()))
        signal.signal(signal.SIGALRM, lambda *_: stop(signum, None))
        signal.setitimer(signal.ITIMER_REAL, (PATIENCE[signum] if grace is None else grace) + 0.3)
        raise KeyboardInterrupt if signum == signal.SIGINT else Terminated(signum)

    def repeated(first: float, signum: int, _: object) -> None:
        if signum == signal.SIGINT and time.monotonic() > first + _SECOND_THOUGHT:
            raise KeyboardInterrupt

    before = {signum: signal.getsignal(signum) for signum in (*PATIENCE, signal.SIGALRM)}
    for signum in PATIENCE:
        if before[signum] != signal.SIG_IGN:
            signal.signal(signum, stop)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGALRM) != before[signal.SIGALRM]:
            signal.setitimer(signal.ITIMER_REAL, 0)
        for signum, handler in before.items():
            signal.signal(signum, handler)


def _write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])
        except OSError as error:
            if error.errno != errno.EBADF:
                raise
            return
