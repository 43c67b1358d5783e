"""Processes that no launcher started meet by a ticket."""

import pickle
import sys

import pytest
from jobs import sorted_lines, with_a_short_backlog

import roundel
from roundel.launch.join.handover import UnreachableError
from roundel.launch.join.meeting import Meeting, join, new_ticket, ticket_named

WORKERS = """
import multiprocessing
from roundel.runtime.group import Group
from roundel.launch.join import meeting

def work(ticket, rank):
    job = meeting.join(ticket, rank, 30)
    with roundel.Communicator(Group.of_all(job, "world")) as comm:
        total = int(comm.allreduce(10**rank))
    job.finish()
    return total

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(4) as pool:
        for leader in (0, 2):
            ticket = meeting.new_ticket(4, leader=leader)
            print(pool.starmap(work, [(ticket, rank) for rank in (3, 1, 0, 2)], chunksize=1))
"""


def test_more_ranks_than_the_listen_backlog(jobs):
    done = jobs.run(*with_a_short_backlog(), sys.executable, jobs.script(WORKERS), "fork")
    assert sorted_lines(done) == [str([1111] * 4)] * 2


def test_the_wait_for_room_in_the_backlog_has_a_limit(jobs):
    script = jobs.script("""
        from roundel.launch.join.meeting import Meeting, new_ticket
        ticket = new_ticket(3)
        meetings = [Meeting(ticket, rank, 0.1) for rank in range(3)]
    """)
    done = jobs.run(*with_a_short_backlog(), sys.executable, script)
    assert "TimeoutError: rank 0 did not answer" in done.stderr


def test_tickets():
    ticket = new_ticket(3)
    assert pickle.loads(pickle.dumps(ticket)) == ticket != new_ticket(3)
    assert ticket_named("a", 3) == ticket_named("a", 3)
    assert len({ticket_named(*each).address for each in [("a", 3), ("a", 4), ("b", 3)]}) == 3


def test_mistakes_are_named():
    ticket = new_ticket(3, leader=1)
    with pytest.raises(ValueError, match="a job of 3 ranks has no rank 3"):
        join(ticket, 3, 1)
    with pytest.raises(UnreachableError):
        Meeting(ticket, 0, 1)
    with pytest.raises(TimeoutError, match=r"rank 1 did not join within 0\.05 s"):
        join(ticket, 0, 0.05)
    with Meeting(ticket, 1, 1), pytest.raises(roundel.RoundelError, match="waiting as rank 1"):
        join(ticket, 1, 1)


def test_an_exception_before_the_meeting_reaches_the_others():
    ticket = new_ticket(2)
    with pytest.raises(KeyError), Meeting(ticket, 0, 20):
        other = Meeting(ticket, 1, 20)
        raise KeyError("lost")
    with pytest.raises(roundel.RankFailedError, match="rank 0 raised KeyError"):
        other.hold()
