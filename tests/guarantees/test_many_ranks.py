"""Beyond 32 ranks on a machine, only those that talk poll each other or share any pages."""

import os
import sys

import numpy as np
import pytest
from jobs import ROUNDEL_RUN, finish
from scenarios import die, hear_from_all, job_of, raises, run, survivors_of, until

import roundel
from roundel.engine.segment import Life

MANY = 34
FAR, OTHER = 21, 30  # no short collective makes these two talk


@pytest.mark.slow
def test_messages_deadlocks_and_deaths_among_strangers(tmp_path):
    def main(comm):
        comm.barrier()
        total, used = comm.allreduce(1.0), os.fstat(job_of(comm).segment.fd).st_blocks * 512
        assert total == MANY and used < MANY * MANY * 4096 / 2
        comm.barrier()
        for rows in (1, 5000, 100_000):
            if comm.rank == FAR:
                got = sorted(comm.recv(np.empty(rows, int), tag=rows)[-1] for _ in range(MANY - 1))
                assert got == [rank for rank in range(MANY) if rank != FAR]
            else:
                comm.send(np.full(rows, comm.rank), FAR, tag=rows)
        cycle = comm.split(comm.rank in (5, OTHER))
        while True:  # the two go round again for a rank that was late
            with raises(roundel.DeadlockError, f"rank 5 waits for rank {OTHER}"):
                comm.recv(np.zeros(1), 5 if comm.rank == OTHER else OTHER)
            (tmp_path / str(comm.rank)).touch()
            if cycle.size > 2 or cycle.allreduce(len(os.listdir(tmp_path)) // MANY):
                break
        if comm.rank == OTHER:
            (tmp_path / "over").touch()
        until((tmp_path / "over").exists)
        hear_from_all(comm, OTHER)
        if comm.rank == OTHER:
            die()
        with raises(roundel.RankFailedError, f"rank {OTHER} was killed"):
            comm.recv(np.zeros(1), OTHER)
        return comm.shrink().allreduce(1)

    assert survivors_of(run(main, MANY, keep_going=True), OTHER) == [MANY - 1] * (MANY - 1)


@pytest.mark.slow
def test_strangers_close_communicators_and_stay_strangers():
    def main(world):
        def used():
            world.barrier()
            return world.allreduce(
                os.fstat(job_of(world).segment.fd).st_blocks * 512, op=np.maximum
            )

        kept, pair = [world.dup() for _ in range(40)], world.split(world.rank in (FAR, OTHER))
        before = max(used(), used())
        for comm in kept[:20]:  # more than there are cards, which are used again
            comm.close()
            world.barrier()
        assert used() - before < MANY * MANY * 4096 / 8
        if world.rank == OTHER:
            pair.close()
        elif world.rank == FAR:
            with raises(roundel.RoundelError, f"{OTHER}", "closed"):
                pair.recv(np.zeros(1), 1)
        world.barrier()
        for comm in kept[20:]:  # here the cards run out
            if world.rank == OTHER:
                comm.close()
        world.barrier()
        for comm in kept[20:] * (world.rank != OTHER):
            with raises(roundel.RoundelError, f"{OTHER}", "closed"):
                comm.recv(np.zeros(1), OTHER)
        world.barrier()  # or the errors would say that it has ended

    run(main, MANY)


@pytest.mark.slow
def test_a_stranger_that_has_ended(capsys):
    def main(comm, mistake):
        pair, job = comm.split(comm.rank in (FAR, OTHER)), job_of(comm)
        comm.kept = pair
        if comm.rank == FAR:
            until(lambda: job.segment.life(OTHER) == Life.FINISHED)
            mistake(pair)

    def wait(pair):
        with raises(roundel.RankFailedError, "has ended"):
            pair.recv(np.zeros(1), 1)

    run(main, MANY, wait)
    with pytest.raises(
        roundel.RankFailedError, match=f"without making collective call 1, which rank {FAR}"
    ):
        run(main, MANY, lambda pair: pair.bcast(1))
    run(main, MANY, lambda pair: pair.send(b"abc", 1, tag=7))
    assert f"rank {FAR} sent 3 bytes to rank {OTHER} with tag 7" in capsys.readouterr().err


@pytest.mark.slow
def test_a_death_that_no_launcher_reports(jobs):
    script = jobs.script(f"""
        comm = roundel.world()
        comm.barrier()
        if comm.rank == {OTHER}:
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            comm.recv(bytearray(1), {OTHER})
        except roundel.RankFailedError as error:
            print(error.rank)
    """)
    shared = {"WORLD_SIZE": str(MANY), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(os.getpid())}
    ranks = [
        jobs.start(sys.executable, script, env={**shared, "RANK": str(r)}) for r in range(MANY)
    ]
    assert [finish(rank).stdout for rank in ranks].count(f"{OTHER}\n") == MANY - 1


@pytest.mark.parametrize("size", [2, pytest.param(64, marks=pytest.mark.slow)])
def test_a_limit_on_address_space(jobs, size):
    script = jobs.script("""
        import numpy as np
        comm = roundel.world()
        x = comm.empty((comm.size, 2000))
        x[:] = comm.rank
        assert (comm.alltoall(x).T == np.arange(comm.size)).all()
        assert (comm.allgather(x[0].copy()).reshape(comm.size, -1).T == np.arange(comm.size)).all()
        maps = open("/proc/self/maps").read().splitlines()
        ranges = [[int(x, 16) for x in m.split()[0].split("-")] for m in maps if "roundel (" in m]
        assert any(start <= x.ctypes.data < stop for start, stop in ranges)
    """)
    limit = "sh", "-c", 'ulimit -v 1500000 && exec "$@"', "sh"
    done = jobs.run(*limit, *ROUNDEL_RUN, "-n", size, script)
    assert (done.returncode, done.stderr) == (0, "")
