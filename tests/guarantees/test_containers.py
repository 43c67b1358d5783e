import ctypes
import errno
import platform
import struct
import subprocess
import sys
from random import Random

import numpy as np
import pytest
from jobs import ROUNDEL_RUN
from programs import COLLECTIVES, Case
from scenarios import MODES, call, job_of, run, run_each, until

PROCESS_VM_READV = {"x86_64": 310, "aarch64": 270}.get(platform.machine())


def refuse_process_vm_readv(code):
    """Install a seccomp filter on this thread and its later ones, as container runtimes do."""
    load_number, jump_if_equal, leave = 0x20, 0x15, 0x06
    rules = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, PROCESS_VM_READV),
        (leave, 0, 0, 0x00050000 | code),  # SECCOMP_RET_ERRNO
        (leave, 0, 0, 0x7FFF0000),  # SECCOMP_RET_ALLOW
    ]
    table = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(table))
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong
    assert libc.prctl(38, word(1), word(0), word(0), word(0)) == 0  # PR_SET_NO_NEW_PRIVS
    assert libc.prctl(22, word(2), program, word(0), word(0)) == 0  # PR_SET_SECCOMP, a filter
    assert libc.syscall(PROCESS_VM_READV, *[word(0)] * 6) == -1 and ctypes.get_errno() == code


def exchange(comm, modes):
    for mode in modes:
        for make in (np.empty, comm.empty):
            for rows in (1, 5000, 200_000):
                x = make(comm.size * rows)
                x[:] = np.arange(len(x)) + 0.25 * comm.rank
                mine = np.arange(rows) + comm.rank * rows
                right = np.concatenate([mine + 0.25 * rank for rank in range(comm.size)])
                assert np.array_equal(call(comm, mode, "alltoall", x), right)
                total = comm.size * np.arange(len(x)) + 0.25 * sum(range(comm.size))
                assert np.array_equal(call(comm, mode, "allreduce", x), total)


@pytest.mark.skipif(not PROCESS_VM_READV, reason="the call's number is unknown on this processor")
def test_process_vm_readv_is_refused(capfd):
    def main(comm, code, refusers, from_the_start):
        if not from_the_start:
            exchange(comm, ["blocking"])
        if comm.rank in refusers:
            refuse_process_vm_readv(code)
        exchange(comm, MODES)

    cases = [
        (errno.EPERM, {0, 1, 2}, True),
        (errno.ENOSYS, {1}, True),
        (errno.EPERM, {0, 2}, False),
    ]
    run_each(main, 3, cases)
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(not PROCESS_VM_READV, reason="the call's number is unknown on this processor")
def test_views_when_nothing_can_be_pulled():
    def main(comm):
        refuse_process_vm_readv(errno.EPERM)
        own, form = Random(comm.rank), (np.dtype("f8"), (12_001, 3))
        for seed, name in enumerate(COLLECTIVES):
            layouts = [own.choice(["plain", own.randrange(1, 2**30)]) for _ in range(2)]
            Case(comm, name, *form, MODES[seed % 3], layouts, Random(seed), own).start().finish()

    run(main, 2)


@pytest.mark.skipif(not PROCESS_VM_READV, reason="the call's number is unknown on this processor")
def test_info_says_that_it_is_refused():
    done = subprocess.run(
        [sys.executable, "-m", "roundel", "info"],
        preexec_fn=lambda: refuse_process_vm_readv(errno.EPERM),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "process_vm_readv is refused" in done.stdout, done.stderr


def test_a_small_dev_shm(jobs):
    small = "unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64m x /dev/shm && "$@"', "sh"
    try:
        subprocess.run([*small, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("a mount namespace needs root")
    script = jobs.script("""
        comm = roundel.world()
        x, out = comm.empty(10 << 20), comm.empty(10 << 20)
        x[:] = comm.rank + 1
        assert (comm.allreduce(x, out) == 3).all() and (comm.allreduce(x.copy()) == 3).all()
        space = os.statvfs("/dev/shm")
        print(space.f_bfree * space.f_frsize >> 20, os.listdir("/dev/shm"))
    """)
    done = jobs.run(*small, *ROUNDEL_RUN, "-n", 2, script)
    assert (done.returncode, done.stdout, done.stderr) == (0, "64 []\n64 []\n", "")


@pytest.mark.slow
def test_one_refused_read_does_not_end_reading():
    """A rank that is not dumpable can be read only with a privilege, which the reader gives up."""

    def main(comm):
        libc, engine = ctypes.CDLL(None), job_of(comm).engine
        assert libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)) == 0
        comm.barrier()
        if not all(comm.allgather(engine.can_read(1 - comm.rank))):
            return False
        for dumpable in (0, 1):
            assert libc.prctl(4, ctypes.c_ulong(dumpable)) == 0  # PR_SET_DUMPABLE
            for _ in range(5):
                exchange(comm, ["blocking"])
            until(lambda wanted=dumpable: engine.can_read(1 - comm.rank) == wanted)
            comm.barrier()
        return True

    if not all(run(main, 2)):
        pytest.skip("process_vm_readv is refused from the start")
