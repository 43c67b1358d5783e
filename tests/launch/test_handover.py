"""Passing a descriptor over a socket."""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from jobs import finish, read_until

import roundel
from roundel.host.syscalls import memfd_create
from roundel.launch.join.handover import Host, Taker, UnreachableError

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
OTHER_USER = 54321


@pytest.fixture
def memory():
    fd = memfd_create("test")
    os.write(fd, b"shared")
    yield fd
    os.close(fd)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as threads:
        yield threads


def read(taker):
    with taker, open(taker.take(timeout=20), "rb") as file:
        assert not os.get_inheritable(file.fileno())
        return os.pread(file.fileno(), 10, 0)


def test_takers_can_connect_before_the_host_gives(memory, threads):
    with Host() as host:
        takers = [Taker(host.address, rank) for rank in (1, 5)]
        results = threads.map(read, takers)
        host.give(memory, [1, 5], timeout=20)
    assert list(results) == [b"shared"] * 2
    with pytest.raises(UnreachableError):
        Taker(host.address, 1)


def test_a_rank_too_many_is_refused_and_the_rest_go_on(memory, threads):
    with Host() as host:
        first, again, last = [threads.submit(read, Taker(host.address, r)) for r in (1, 1, 2)]
        host.give(memory, [1, 2], timeout=20)
    assert first.result() == last.result() == b"shared"
    assert "no free place for a rank 1" in str(again.exception())


def test_all_learn_who_is_missing(memory, threads):
    with pytest.raises(TimeoutError, match="ranks 2 and 3 did not join"), Host() as host:
        waiting = threads.submit(read, Taker(host.address, 1))
        host.give(memory, [1, 2, 3], timeout=0.2)
    with pytest.raises(TimeoutError, match="ranks 2 and 3 did not join"):
        waiting.result()


def test_all_learn_of_a_taker_that_fails_after_taking(memory, threads):
    def fail(taker):
        with taker:
            os.close(taker.take(timeout=20))
            raise MemoryError("no room")

    with pytest.raises(roundel.RankFailedError, match="rank 2 raised MemoryError"), Host() as host:
        bystander = threads.submit(read, Taker(host.address, 1))
        threads.submit(fail, Taker(host.address, 2))
        host.give(memory, [1, 2], timeout=20)
    assert bystander.exception().rank == 2


def test_takers_learn_of_a_host_that_fails_before_giving():
    with pytest.raises(ValueError, match="damaged"), Host(rank=4) as host:
        taker = Taker(host.address, 5, host_rank=4)
        raise ValueError("a damaged file")
    with pytest.raises(roundel.RankFailedError, match=r"rank 4 raised ValueError.*damaged"):
        read(taker)


def test_versions_must_agree(memory):
    with Host() as host, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as older:
        older.connect(f"\0{host.address}")
        older.send(b'{"rank": 1, "version": "0.0.1"}')
        with pytest.raises(roundel.RoundelError, match=r"rank 1 has Roundel 0\.0\.1"):
            host.give(memory, [1], timeout=20)


@needs_root
def test_the_host_gives_nothing_to_another_user(jobs, memory, threads):
    script = jobs.script(f"""
        import json, socket
        os.setuid({OTHER_USER})
        line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        line.connect("\\0" + sys.argv[1])
        line.send(json.dumps({{"rank": 1, "version": roundel.__version__}}).encode())
        print("connected", flush=True)
        try:
            print(socket.recv_fds(line, 100, 1)[1])
        except ConnectionResetError:
            print([])
    """)
    with Host() as host:
        other = jobs.start(sys.executable, script, host.address)
        read_until(other.stdout, "connected\n")
        ours = threads.submit(read, Taker(host.address, 1))
        host.give(memory, [1], timeout=20)
    assert ours.result() == b"shared"
    assert finish(other).stdout == "[]\n"


@needs_root
def test_a_taker_takes_nothing_from_another_user(jobs):
    script = jobs.script(f"""
        from roundel.launch.join.handover import Host
        os.setuid({OTHER_USER})
        with Host() as host:
            print(host.address, flush=True)
            sys.stdin.read()
    """)
    address = read_until(jobs.start(sys.executable, script).stdout, "\n").strip()
    with pytest.raises(PermissionError, match=f"another user, {OTHER_USER}"):
        Taker(address, 1)
