"""What a job reports as it ends, and what it keeps quiet about."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from jobs import LIMIT, ROUNDEL_RUN
from scenarios import (
    MODES,
    call,
    die,
    hear_from_all,
    meet,
    raises,
    run,
    run_each,
    survivors_of,
    until,
)

import roundel


def run_all(jobs, sources, *flags):
    def one(index):
        script = jobs.script(sources[index], f"app{index}.py")
        return jobs.run(*ROUNDEL_RUN, "-n", 2, *flags, script)

    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(one, range(len(sources))))


def test_messages_that_nobody_received(jobs):
    short, late, long, many, received = run_all(
        jobs,
        [
            f"comm = roundel.world(); other = comm.dup()\nif comm.rank == 0: {send}\ncomm.barrier()"
            for send in [
                "comm.send(bytes(5), 1, tag=77)",
                "other.objects.send(None, 0, tag=3); other.close()",
                "other.nonblocking.send(bytes(10**6), 1, tag=4)",
                "[comm.send(b'', 1, tag=tag) for tag in range(1000)]",
                "comm.send(b'', 0); comm.recv(bytearray())",
            ]
        ],
    )
    assert [done.returncode for done in (short, late, long, many, received)] == [0] * 5
    assert short.stderr == (
        "roundel:0: MismatchWarning: a message was sent and never received\n"
        "  rank 0 sent 5 bytes to rank 1 with tag 77\n"
    )
    assert "to rank 0 with tag 3" in late.stderr
    assert long.stderr.count("rank 0 sent 1,000,000 bytes to rank 1 with tag 4") == 1
    assert "1,000 messages were" in many.stderr and "and 992 more" in many.stderr
    assert received.stderr == ""


def test_the_stand_in_sends_to_a_rank_that_has_ended(jobs):
    source = """
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        if comm.rank == 0:
            try:
                comm.recv(source=1)
            except roundel.RankFailedError:  # so it has ended
                {}
    """
    short, endless = run_all(
        jobs,
        [
            source.format("comm.send('late', 1, tag=9); comm.Isend(b'ab', 1, 8).Wait()"),
            source.format("while True: comm.Send(b'a', 1)"),
        ],
        "--mpi4py",
    )
    assert short.returncode == 0, short.stderr
    assert "2 messages were sent and never received" in short.stderr
    assert "to rank 1 with tag 9" in short.stderr and "2 bytes to rank 1 with tag 8" in short.stderr
    assert endless.returncode == 1 and "rank 1 has ended" in endless.stderr


def test_a_daemon_thread_that_still_waits_ends_without_a_word(jobs):
    source = """
        import threading
        comm = roundel.world()
        other = comm.dup()
        sys.modules["roundel.host.threads"]._PATIENCE = 30  # for a rank that the machine holds up
        def serve():
            while True:
                {}
        threading.Thread(target=serve, daemon=True).start()
        comm.barrier()
        time.sleep(0.3 * comm.rank)
    """
    calls = [
        "print(other.recv(bytearray(1)))",
        "print(other.nonblocking.recv(bytearray(1), 1 - comm.rank).wait())",
        "other.barrier() if comm.rank == 0 else time.sleep(1)",
        "other.allreduce(1)",
    ]
    for done in run_all(jobs, [source.format(each) for each in calls]):
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_daemon_thread_that_is_waited_for_gets_its_error():
    def main(comm):
        def listen():
            with raises(roundel.RankFailedError, "rank 1 has ended") as caught:
                comm.recv(np.zeros(1), 1)
            ranks.append(caught.error.rank)

        ranks = []
        if comm.rank == 0:
            thread = threading.Thread(target=listen, daemon=True)
            thread.start()
            thread.join()
        return ranks

    assert run(main, 2) == [[1], []]


@pytest.mark.parametrize("name", ["bcast", "allreduce"])
def test_a_skipped_start(name):
    def main(comm, skipper, closes):
        request = getattr(comm.persistent, name)(np.zeros(3))
        for step in range(3):
            if (comm.rank, step) != (skipper, 1):
                request.start().wait()
        if closes:
            request.close()
        else:
            comm.kept = request

    def attempt(case):
        with pytest.raises(roundel.RankFailedError) as caught:
            run(main, 2, *case)
        return caught.value.__cause__

    cases = [(skipper, closes) for skipper in (0, 1) for closes in (False, True)]
    with ThreadPoolExecutor(4) as threads:
        for (skipper, _), error in zip(cases, threads.map(attempt, cases), strict=True):
            assert isinstance(error, roundel.MismatchError), error
            assert f"was started more often than on rank {skipper}" in str(error)


def test_a_failure_is_not_taken_for_a_skipped_start_or_a_lost_message(capsys, tmp_path):
    def main(comm):
        request = comm.kept = comm.persistent.bcast(np.zeros(3))
        for _ in range(2 if comm.rank == 0 else 1):
            request.start().wait()
        meet(tmp_path, comm)  # a start after rank 1 has ended would rightly raise
        comm.send(np.zeros(1), comm.rank, tag=5)
        hear_from_all(comm, 2)
        if comm.rank == 2:
            die()
        return comm.rank

    assert survivors_of(run(main, 3, keep_going=True), 2) == [0, 1]
    assert capsys.readouterr().err == ""


def test_after_a_death_a_receive_from_any_rank_gets_what_has_come(tmp_path):
    def main(comm, mode):
        hear_from_all(comm, 2)
        if comm.rank == 2:
            die()
        with raises(roundel.RankFailedError, "rank 2"):
            comm.recv(np.zeros(1), 2)
        sent, taken = tmp_path / f"sent {mode}", tmp_path / f"taken {mode}"
        if comm.rank == 1:
            until(taken.exists)
            for value in range(3):
                comm.send(np.full(1, value), 0)
            sent.touch()
            return comm.recv(np.zeros(1), 0).tolist()
        taken.touch()
        until(sent.exists)
        got = [call(comm, mode, "recv", np.zeros(1, int))[0] for _ in range(3)]
        with raises(roundel.RankFailedError, "rank 2"):
            call(comm, mode, "recv", np.zeros(1, int))
        comm.send(np.ones(1), 1)
        return got

    for results in run_each(main, 3, zip(MODES), keep_going=True):
        assert survivors_of(results, 2) == [[0, 1, 2], [1]]


def test_a_call_on_a_line_that_a_rank_never_opened_is_reported():
    def main(comm):
        grid = comm.grid((2,))
        return comm.rank or grid.along(0).bcast(np.ones(1))

    with pytest.raises(roundel.RankFailedError, match="without making collective call 1"):
        roundel.run(main, 2, timeout=LIMIT)
