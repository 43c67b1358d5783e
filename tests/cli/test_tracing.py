import json
from pathlib import Path

from jobs import ROUNDEL_RUN

LATE_RANK = f"""
    sys.path.insert(0, {str(Path(__file__).parents[1])!r})
    import numpy as np
    from scenarios import Path, meet
    comm = roundel.world()
    x = np.ones(4, np.float32)
    meet(Path("start"), comm)
    comm.barrier()
    for turn in "123":
        meet(Path(turn), comm)
        if comm.rank == 1:
            time.sleep(0.3)
        comm.allreduce(x)
    comm.nonblocking.allgather(x).wait()
    if comm.rank == 0:
        comm.send(x, 2)
    elif comm.rank == 2:
        comm.recv(x)
"""


def traced(jobs, source):
    done = jobs.run(*ROUNDEL_RUN, "-n", 3, "--trace", "trace.json", jobs.script(source))
    return done, json.loads((jobs.folder / "trace.json").read_text())["traceEvents"]


def test_a_trace_has_every_call_and_names_the_late_rank(jobs):
    done, events = traced(jobs, LATE_RANK)
    assert done.returncode == 0, done.stderr
    assert "17 calls; rank 1 kept the others waiting longest" in done.stderr
    for rank in range(3):
        own = [event for event in events if event["pid"] == rank]
        calls = [event for event in own if event["name"] == "allreduce"]
        assert [call["args"]["call"] for call in calls] == [
            "allreduce(float32[4], op=add) on world"
        ] * 3
        assert [event["ph"] for event in own if event["name"] == "allgather"] == ["b", "e"]
        if rank != 1:
            assert sum(event["dur"] for event in own if event["name"] == "rank 1 is late") > 0.5e6
    assert {(e["pid"], e["name"]) for e in events if e["name"] in ("send", "recv")} == {
        (0, "send"),
        (2, "recv"),
    }


def test_a_job_that_fails_still_leaves_its_trace(jobs):
    done, events = traced(jobs, "comm = roundel.world()\ncomm.barrier()\n1 / (comm.rank - 1)")
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stderr
    assert 1 in {event["pid"] for event in events if event["name"] == "barrier"}


def test_a_trace_that_cannot_be_written_is_refused_before_the_job_runs(jobs):
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--trace", "no/trace.json", jobs.script("print('ran')"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "no/trace.json" in done.stderr


def test_a_trace_without_its_name_does_not_replace_the_script(jobs):
    script, argument = jobs.script("print('ran')"), jobs.script("", "data.txt")
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--trace", script, argument)
    assert done.returncode == 2 and "named like a Python script" in done.stderr
    assert "print('ran')" in (jobs.folder / script).read_text()


def test_a_job_that_never_starts_replaces_no_file(jobs):
    (kept := jobs.folder / "job").write_text("precious")
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--trace", "job", "-m", "no_such_module")
    assert done.returncode and "job is left as it was" in done.stderr
    assert kept.read_text() == "precious"


OVERLAPPING = """
    import threading
    import numpy as np
    comm = roundel.world()
    parts = [comm.dup() for _ in range(3)]

    def work(index):
        time.sleep(0.03 * index + 0.1 * comm.rank)
        for _ in range(50):
            parts[index].allreduce(1)
            roundel.wait_all([parts[index].nonblocking.allreduce(np.ones(n)) for n in (9000, 1)])

    threads = [threading.Thread(target=work, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
"""


def test_the_spans_of_a_track_nest(jobs):
    done, events = traced(jobs, OVERLAPPING)
    assert done.returncode == 0, done.stderr
    spans = [event for event in events if event["ph"] == "X"]
    assert sum(span["name"] == "allreduce" for span in spans) == 3 * 3 * 50
    ends = {}
    for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
        around, end = ends.setdefault((span["pid"], span["tid"]), []), span["ts"] + span["dur"]
        while around and around[-1] <= span["ts"]:
            around.pop()
        assert not around or end <= around[-1], span
        around.append(end)
