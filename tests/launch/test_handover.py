"""Passing a descriptor over a socket."""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from jobs import finish, read_until

import roundel
from roundel.host.syscalls import memfd_create
from roundel.launch.join.handover import Client, Server, UnreachableError
from roundel.launch.join.meeting import new_ticket

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
OTHER_USER = 54321


@pytest.fixture
def address():
    return new_ticket(1).address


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


def read(client):
    with client, open(client.take(timeout=20), "rb") as file:
        assert not os.get_inheritable(file.fileno())
        return os.pread(file.fileno(), 10, 0)


def test_clients_can_connect_before_the_server_gives(address, memory, threads):
    with Server(address) as server:
        clients = [Client(address, rank) for rank in (1, 5)]
        results = threads.map(read, clients)
        server.give(memory, [1, 5], timeout=20)
    assert list(results) == [b"shared"] * 2
    with pytest.raises(UnreachableError):
        Client(address, 1)


def test_a_rank_too_many_is_refused_and_the_rest_go_on(address, memory, threads):
    with Server(address) as server:
        first, again, last = [threads.submit(read, Client(address, r)) for r in (1, 1, 2)]
        server.give(memory, [1, 2], timeout=20)
    assert first.result() == last.result() == b"shared"
    assert "rank 1 is taken twice" in str(again.exception())


def test_all_learn_who_is_missing(address, memory, threads):
    with pytest.raises(TimeoutError, match="ranks 2 and 3 did not join"), Server(address) as server:
        waiting = threads.submit(read, Client(address, 1))
        server.gather([1], timeout=20)
        server.give(memory, [1, 2, 3], timeout=0.2)
    with pytest.raises(TimeoutError, match="ranks 2 and 3 did not join"):
        waiting.result()


def test_all_learn_of_a_client_that_fails_after_taking(address, memory, threads):
    def fail(client):
        with client:
            os.close(client.take(timeout=20))
            raise MemoryError("no room")

    with (
        pytest.raises(roundel.RankFailedError, match="rank 2 raised MemoryError"),
        Server(address) as server,
    ):
        bystander = threads.submit(read, Client(address, 1))
        threads.submit(fail, Client(address, 2))
        server.give(memory, [1, 2], timeout=20)
    assert bystander.exception().rank == 2


def test_clients_learn_of_a_server_that_fails_before_giving(address):
    with pytest.raises(ValueError, match="damaged"), Server(address, rank=4):
        client = Client(address, 5, server_rank=4)
        raise ValueError("a damaged file")
    with pytest.raises(roundel.RankFailedError, match=r"rank 4 raised ValueError.*damaged"):
        read(client)


def test_versions_must_agree(address, memory):
    with Server(address) as server, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as older:
        older.connect(f"\0{address}")
        older.send(b'{"rank": 1, "version": "0.0.1"}')
        with pytest.raises(roundel.RoundelError, match=r"rank 1 has Roundel 0\.0\.1"):
            server.give(memory, [1], timeout=20)


@needs_root
def test_the_server_gives_nothing_to_another_user(address, jobs, memory, threads):
    script = jobs.script(f"""
        import array, json, socket  # first, as the other user may be unable to read this Python
        os.setuid({OTHER_USER})
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.connect("\\0" + sys.argv[1])
        connection.send(json.dumps({{"rank": 1, "version": roundel.__version__}}).encode())
        print("connected", flush=True)
        try:
            print(socket.recv_fds(connection, 100, 1)[1])
        except ConnectionResetError:
            print([])
    """)
    with Server(address) as server:
        other = jobs.start(sys.executable, script, address)
        read_until(other.stdout, "connected\n")
        ours = threads.submit(read, Client(address, 1))
        server.give(memory, [1], timeout=20)
    assert ours.result() == b"shared"
    assert finish(other).stdout == "[]\n"


@needs_root
def test_a_client_takes_nothing_from_another_user(address, jobs):
    script = jobs.script(f"""
        from roundel.launch.join.handover import Server
        os.setuid({OTHER_USER})
        with Server(sys.argv[1]):
            print("listening", flush=True)
            sys.stdin.read()
    """)
    read_until(jobs.start(sys.executable, script, address).stdout, "listening\n")
    with pytest.raises(PermissionError, match=f"another user, {OTHER_USER}"):
        Client(address, 1)
