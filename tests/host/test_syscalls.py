"""System calls, on a Python that was built with them and on one that was not."""

import errno
import os
import select
import sys

import pytest
from jobs import ROUNDEL_RUN, finish, sorted_lines

from roundel.host import syscalls

OPTIONAL = ("memfd_create", "pidfd_open", "MFD_CLOEXEC")


@pytest.fixture(params=["as built", "portable"])
def any_python(request, monkeypatch):
    for name in OPTIONAL if request.param == "portable" else ():
        monkeypatch.delattr(os, name, raising=False)


def test_a_file_in_memory(any_python):
    with open(syscalls.memfd_create("tëst"), "r+b", buffering=0) as file:
        file.write(b"kept")
        assert os.pread(file.fileno(), 9, 0) == b"kept"
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:tëst")
        assert not os.get_inheritable(file.fileno())
    with pytest.raises(OSError) as caught:
        syscalls.memfd_create("too long" * 100)
    assert caught.value.errno == errno.EINVAL


def test_a_descriptor_of_a_process(any_python, jobs):
    process = jobs.start(sys.executable, "-c", "import sys; sys.stdin.read()")
    with open(syscalls.pidfd_open(process.pid), "rb") as watch:
        assert not os.get_inheritable(watch.fileno())
        assert not select.select([watch], [], [], 0)[0]
        finish(process)
        assert select.select([watch], [], [], 20)[0]
    with pytest.raises(ProcessLookupError):
        syscalls.pidfd_open(process.pid)


def test_a_job_runs_on_a_portable_python(jobs):
    (site := jobs.folder / "site").mkdir()
    removal = f"import os\nfor name in {OPTIONAL}: vars(os).pop(name, None)"
    (site / "sitecustomize.py").write_text(removal)
    script = jobs.script("print(hasattr(os, 'memfd_create'), roundel.world().allreduce(1))")
    command = *ROUNDEL_RUN, "-n", 2, "--trace", "trace.json", script
    assert sorted_lines(jobs.run(*command, env={"PYTHONPATH": str(site)})) == ["False 2"] * 2
