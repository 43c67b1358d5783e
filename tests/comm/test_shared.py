"""`comm.shared` and `comm.split_by_host`. tests/mpi has them on two hosts."""

import gc
import os
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from scenarios import die, hear_from_all, raises, run, survivors_of

from roundel import MismatchError, RankFailedError
from roundel.host import cgroups, memory
from roundel.host.inbox import Inbox, deliver
from roundel.runtime import shared


def mappings():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line.split()[4] for line in lines if "roundel-shared" in line]


def one_copy(comm):
    gc.collect()  # the shared arrays of earlier tests on these ranks
    here, descriptors = comm.split_by_host(), len(os.listdir("/proc/self/fd"))
    assert (here.rank, here.size) == (comm.rank, comm.size)
    forms = (9, float), ((9, 3000), "i2"), (np.int64(9), "f8,u1"), ((9, 2), "M8[s]"), (9, "(2,)f4")
    for shape, dtype in forms:
        array, expected = comm.shared(shape, dtype), np.zeros(shape, dtype)
        assert type(array) is np.ndarray and array.flags.carray
        np.testing.assert_array_equal(array, expected, strict=True)
        comm.barrier()
        array[comm.rank], expected[: comm.size] = (np.ones((), array.dtype),) * 2
        comm.barrier()
        np.testing.assert_array_equal(array, expected)
    assert comm.shared((0, 3)).shape == (0, 3) and comm.shared(()).shape == ()
    assert len(os.listdir("/proc/self/fd")) == descriptors
    view = array[1:]
    del array
    assert len(set(comm.objects.allgather(*mappings()))) == 1, "one file, which the view keeps"
    assert comm.allreduce(view).sum() == 2 * comm.size * (comm.size - 1)
    del view
    assert not mappings()


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.one_machine
def test_the_ranks_map_one_array(ranks, size):
    ranks(size, one_copy)


def in_parts(comm):
    half = comm.split(comm.rank % 2, -comm.rank)
    array = half.shared(4, int)
    array[comm.rank] = 1
    comm.barrier()
    return array.tolist(), half.split_by_host().allgather(comm.rank).tolist()


@pytest.mark.one_machine
def test_each_communicator_has_its_own(ranks):
    assert ranks(4, in_parts) == [([1, 0, 1, 0], [2, 0]), ([0, 1, 0, 1], [3, 1])] * 2


def mistakes(comm):
    odd = comm.rank == 2
    for args in [(4 + odd,), ((2, 2) if odd else 4,), (4, ("f8", "i8")[odd]), (4 * odd,)]:
        with raises(MismatchError, "rank 0: shared(float64[", "rank 2: shared(", "same shape"):
            comm.shared(*args)
    for nbytes in 64 * memory.physical_bytes(), 2**62:
        with raises(MemoryError, f"{nbytes:,} bytes"):
            comm.shared(nbytes, "u1")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    for short in range(2):
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]) if comm.rank == short else limits)
        with raises(OSError, f"rank {short} can't make", "Too many open files"):
            comm.shared(4)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    with raises(TypeError, "comm.objects"):
        comm.shared(3, object)
    with raises(ValueError, "negative"):
        comm.shared(-1)
    inter = comm.intercomm(odd)
    for call in inter.split_by_host, lambda: inter.shared(1):
        with raises(ValueError, "merge() it first"):
            call()
    gc.collect()
    assert not mappings()
    return comm.shared(2).tolist()


def test_every_rank_raises_and_the_communicator_goes_on(ranks):
    assert ranks(3, mistakes) == [[0, 0]] * 3


def test_it_outlasts_the_rank_that_made_it():
    def main(comm):
        array = comm.shared(2**18)
        array[comm.rank] = 7 + comm.rank
        comm.barrier()
        hear_from_all(comm, 0)
        if comm.rank == 0:
            die()
        with raises(RankFailedError, "rank 0"):
            comm.shared(4)
        rest = comm.shrink()
        array[-comm.rank] = comm.rank
        rest.barrier()
        return array[:3].tolist(), array[-2:].tolist(), rest.shared(1).tolist()

    assert survivors_of(run(main, 3, keep_going=True), 0) == [([7, 8, 9], [2, 1], [0])] * 2


def test_the_limits_of_a_container_are_found(tmp_path):
    for name, text in {
        "groups": "4:memory:/job/step\n3:cpu:/other\n0::/a/b\n",
        "memory/job/memory.limit_in_bytes": "300\n",
        "memory.max": "100\n",
        "a/memory.max": "max\n",
        "a/b/memory.max": "200\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroups.memory_limits(f"{tmp_path}/groups", f"{tmp_path}") == [300, 100, 200]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_no_descriptor_goes_to_or_comes_from_another_user():
    def main(comm):
        with ExitStack() as closing:
            ours, theirs = (shared._new_file(closing, nbytes) for nbytes in (1, 2))
            inbox, strangers = Inbox(closing), Inbox(closing)
            address, secret = inbox.open()
            os.seteuid(65534)
            taken = strangers.open()  # as if in the place of a rank that has died
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
                line.connect(address)
                socket.send_fds(line, [secret], [theirs])
            os.seteuid(0)
            deliver(theirs, address, bytes(len(secret)))
            deliver(ours, address, secret)
            assert os.fstat(inbox.take()).st_size == 1
            deliver(ours, *taken)
            with raises(OSError, "no descriptor came"):
                strangers.take()

    run(main, 1)
