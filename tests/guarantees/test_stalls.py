"""Where a deadlock can't be proved, the job says where it is, and goes on."""

import os
import signal
import time

import pytest
from jobs import ROUNDEL_RUN, finish, read_until

HEADING = "every rank has been waiting for about 10 s"

KEEPER = """
    import threading, numpy as np
    comm = roundel.world()
    def keep():
        while not os.path.exists("go"):
            time.sleep(1000 if comm.rank else 0.01)
        comm.send(np.ones(1), 1)
    if comm.rank < 2:
        threading.Thread(target=keep, name="keeper", daemon=True).start()
        token = comm.recv(np.zeros(1), 1 - comm.rank)
    if comm.rank == 1:
        comm.send(token, 0)
"""
AWAITS = """
    import asyncio
    comm = roundel.world()
    async def main():
        request = comm.nonblocking.recv(source=1 - comm.rank)
        task = asyncio.create_task(listen(request))
        while not os.path.exists("go"):
            await asyncio.sleep(0.05)
        comm.send(1, 1 - comm.rank)
        await task
    async def listen(request):
        await request
    asyncio.run(main())
"""
ONE_IS_BUSY = """
    import threading
    comm = roundel.world()
    listener = threading.Thread(target=comm.dup().recv, args=[bytearray(1), comm.rank], daemon=True)
    listener.start()
    while comm.rank == 1 and not os.path.exists("go"):
        time.sleep(0.01)
    comm.barrier()
"""
POLLS = """
    from mpi4py import MPI
    comm = MPI.COMM_WORLD
    request = comm.Irecv(bytearray(1), 2) if comm.rank == 0 else None
    while comm.rank == 0 and not os.path.exists("go"):
        assert not comm.Iprobe(1) and not request.Test()
"""


@pytest.mark.slow
def test_reports(jobs):
    def start(name, source, *flags):
        return jobs.start(*ROUNDEL_RUN, *flags, jobs.script(source, name))

    busy = start("busy.py", ONE_IS_BUSY, "-n", 3)
    keeper = start("keeper.py", KEEPER, "-n", 3)
    awaits = start("awaits.py", AWAITS, "-n", 2)
    polls = start("polls.py", POLLS, "-n", 3, "--mpi4py")
    report = read_until(keeper.stderr, "rank 2: has ended\n")
    assert HEADING in report
    for rank in (0, 1):
        assert f"rank {rank}: waiting in recv(source={1 - rank}, tag=None) on world, at " in report
    assert report.count("keeper.py:12: token = comm.recv(np.zeros(1), 1 - comm.rank)\n") == 2
    assert report.count("thread 'keeper': might still help, running at ") == 2
    assert read_until(awaits.stderr, "awaits.py:14: await request\n", 2).count(HEADING) == 1
    warnings = read_until(polls.stderr, "so no message can come\n", 2)
    for rank in (1, 2):
        assert f"polls.py:8: MismatchWarning: rank 0 keeps polling recv(source={rank}, " in warnings
        assert f"but rank {rank} has ended" in warnings
    time.sleep(1.5)  # a second report would have come by now
    (jobs.folder / "go").touch()
    for job in (busy, keeper, awaits, polls):
        done = finish(job)
        assert done.returncode == 0, done.stderr
        assert "roundel" not in done.stderr and "Warning" not in done.stderr


@pytest.mark.slow
def test_a_report_on_demand(jobs):
    script = jobs.script("""
        comm = roundel.world()
        if comm.rank == 3:
            signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        comm.barrier()
        print("ready")
        while comm.rank == 0 and not os.path.exists("go"): time.sleep(0.01)
        comm.allreduce(1.5)
    """)
    job = jobs.start(*ROUNDEL_RUN, "-n", 4, script)
    read_until(job.stdout, "ready", 4)
    for kill in (os.kill, os.killpg):  # a terminal signals the whole group
        report = ""
        while "ranks 1 and 2: waiting in allreduce(" not in report:  # once they have got there
            kill(job.pid, signal.SIGQUIT)
            report = read_until(job.stderr, "handles SIGQUIT itself\n")
        assert report.count("roundel: this is where the ranks are") == 1
        assert f"rank 0: running at {jobs.folder}/app.py:9: while comm.rank == 0" in report
        assert "app.py:10: comm.allreduce(1.5)\n  rank 3: gave no answer" in report
    (jobs.folder / "go").touch()
    done = finish(job)
    assert (done.returncode, done.stderr) == (0, "")
