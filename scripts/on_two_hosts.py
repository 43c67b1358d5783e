"""Run under MPICH's mpiexec or torchrun on two hosts, network namespaces of this machine.

    sudo python scripts/on_two_hosts.py --ranks 2 2 python app.py

A pair of virtual Ethernet devices joins the hosts, and leads nowhere else. At the end this prints
the bytes that crossed it. It needs root, iproute2 and unshare.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

ADDRESSES = ("10.213.0.1", "10.213.0.2")
"""They serve as the hosts' names too, so nothing has to be resolved."""

# Without these, MPI finds out that the hosts share a kernel, and quietly uses shared memory.
_VARIABLES = ("UCX_TLS=self,tcp", "UCX_NET_DEVICES=eth0", "FI_PROVIDER=tcp", "FI_TCP_IFACE=eth0")

_SEGMENT = 1448
"""What a full TCP segment carries on Ethernet. The kernel counts repeats only in segments."""

# What mpiexec calls in the place of ssh.
_REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec {prefix}-$host unshare --uts sh -c "hostname $host && exec $*"
"""


class Hosts:
    """The two hosts, while they exist."""

    def __init__(self, prefix: str, shell: Path, mpiexec: str) -> None:
        self._prefix, self._shell, self._mpiexec = prefix, shell, mpiexec

    def command(
        self, ranks: Sequence[int], *words: str | Path, interleaved: bool = False
    ) -> list[str]:
        """The command that runs `words` with so many ranks on each host."""
        slots = (1, 1) if interleaved else ranks
        return [*self.launcher(str(sum(ranks)), slots), shlex.join(map(str, words))]

    def launcher(self, count: str, slots: Sequence[int] = (1, 1)) -> list[str]:
        """The start of a command for `count` ranks. As with ssh, a shell reads what follows."""
        hosts = ",".join(f"{host}:{count}" for host, count in zip(ADDRESSES, slots, strict=True))
        launch = [
            *("env", *_VARIABLES, self._mpiexec, "-launcher", "ssh"),
            *("-launcher-exec", self._shell, "-iface", "eth0", "-hosts", hosts),
            *("-n", count),
        ]
        return [str(self._shell), ADDRESSES[0], shlex.join(map(str, launch))]

    def torchrun(self, host: int, ranks: int, *words: str | Path) -> list[str]:
        """The command that starts one host's ranks of a PyTorch job."""
        launch = [
            *("env", "GLOO_SOCKET_IFNAME=eth0", sys.executable, "-m", "torch.distributed.run"),
            *("--nnodes=2", f"--node-rank={host}", f"--nproc-per-node={ranks}"),
            f"--master-addr={ADDRESSES[0]}",
        ]
        return [str(self._shell), ADDRESSES[host], shlex.join(map(str, [*launch, *words]))]

    def sent(self) -> tuple[int, int]:
        """The bytes that each host has put on the link, with headers, less what TCP sent again.

        On a busy machine the link reorders packets, and TCP then repeats up to a window of them.
        """
        first, second = (f"{self._prefix}-{address}" for address in ADDRESSES)
        return _transmitted(first) - _repeated(first), _transmitted(second) - _repeated(second)


def find_mpiexec() -> str | None:
    """The one beside this Python, or else the one on the PATH."""
    return shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def obstacle() -> str | None:
    """Why two hosts can't be made here."""
    if os.geteuid() != 0:
        return "two hosts need root"
    if missing := [
        tool for tool in ("ip", "nstat", "unshare", "hostname") if not shutil.which(tool)
    ]:
        return f"two hosts need the command {missing[0]}"
    mpiexec = find_mpiexec()
    info = subprocess.run([mpiexec, "-info"], capture_output=True).stdout if mpiexec else b""
    if b"Launchers available" not in info:  # Intel MPI's has other options
        return "two hosts need MPICH's mpiexec"
    try:
        _ip("netns", "add", trial := _new_prefix())
        _remove(trial)
    except OSError as error:
        return f"two hosts need network namespaces: {error}"
    return None


@contextmanager
def two_hosts() -> Iterator[Hosts]:
    """Make the hosts, and afterwards remove them with all that still runs there."""
    prefix = _new_prefix()
    first, second = names = [f"{prefix}-{address}" for address in ADDRESSES]
    with ExitStack() as stack:
        for name in names:
            _ip("netns", "add", name)
            stack.callback(_remove, name)
        _ip("-n", first, "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", second)
        for name, address in zip(names, ADDRESSES, strict=True):
            _ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                _ip("-n", name, "link", "set", device, "up")
        for name in names:
            _await_link(name)
        shell = Path(stack.enter_context(tempfile.TemporaryDirectory()), "remote-shell")
        shell.write_text(_REMOTE_SHELL.format(prefix=prefix))
        shell.chmod(0o700)
        yield Hosts(prefix, shell, find_mpiexec() or "mpiexec")


def _new_prefix() -> str:
    return f"roundel-{os.getpid()}-{os.urandom(2).hex()}"


def _await_link(namespace: str) -> None:
    """The kernel takes up to a second to report it as running, and MPI ignores it until then."""
    deadline = time.monotonic() + 10
    while "state UP" not in _ip("-n", namespace, "link", "show", "eth0"):
        if time.monotonic() > deadline:
            raise OSError("the link between the hosts did not come up")
        time.sleep(0.02)


def _transmitted(namespace: str) -> int:
    shown = _ip("-n", namespace, "-json", "-stats", "link", "show", "eth0")
    return json.loads(shown)[0]["stats64"]["tx"]["bytes"]


def _repeated(namespace: str) -> int:
    shown = _ip("netns", "exec", namespace, "nstat", "-asz", "--json", "TcpRetransSegs")
    return json.loads(shown)["kernel"]["TcpRetransSegs"] * _SEGMENT


def _remove(namespace: str) -> None:
    for pid in _ip("netns", "pids", namespace).split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    _ip("netns", "delete", namespace)


def _ip(*words: str) -> str:
    done = subprocess.run(["ip", *words], capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"ip {shlex.join(words)}: {done.stderr.strip()}")
    return done.stdout


def prepare_or_exit() -> None:
    """For a command: refuse in one line, and let SIGTERM remove the hosts too."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if reason := obstacle():
        sys.exit(reason)


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    add = parser.add_argument
    add("--ranks", nargs=2, type=int, default=(1, 1), metavar="N", help="on each; default: 1 1")
    add("--interleaved", action="store_true", help="deal the ranks out to the hosts in turn")
    add("--torchrun", action="store_true", help="start a Python script with torchrun instead")
    add("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if not args.command or min(args.ranks) < 1:
        parser.error("give a command, and at least one rank for each host")
    if args.interleaved and args.ranks[0] - args.ranks[1] not in (0, 1):
        parser.error("dealing in turn gives the first host as many ranks, or one more")
    prepare_or_exit()
    with two_hosts() as hosts:
        if args.torchrun:
            commands = [hosts.torchrun(host, args.ranks[host], *args.command) for host in (0, 1)]
        else:
            commands = [hosts.command(args.ranks, *args.command, interleaved=args.interleaved)]
        statuses = [each.wait() for each in list(map(subprocess.Popen, commands))]
        print("The hosts sent {:,} and {:,} bytes.".format(*hosts.sent()), file=sys.stderr)
    return max(statuses, key=abs)


if __name__ == "__main__":
    sys.exit(main())
