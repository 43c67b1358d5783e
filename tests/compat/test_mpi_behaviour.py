"""What the stand-in promises beyond the conformance programs, or where MPIs differ."""

import copy
import gc
import json
import mmap
import pickle
import random
import threading
import weakref

import numpy as np
import pytest

import roundel
from roundel import MPI
from roundel.algorithms.neighbours import Neighbours, exchange
from roundel.analysis.proof.verify import verify_setting
from roundel.schedule import Setting


def test_a_mismatch_is_both_an_mpi_exception_and_roundels_own(ranks):
    def program(comm):
        twin = MPI.COMM_WORLD.Dup()
        x = np.ones(4 + comm.rank)
        with pytest.raises(MPI.Exception) as caught:
            twin.Allreduce(x, x.copy())
        twin.Free()
        error = caught.value
        return isinstance(error, roundel.MismatchError), error.error_class, str(error)

    for is_roundels, error_class, words in ranks(2, program):
        assert (is_roundels, error_class) == (True, MPI.ERR_TRUNCATE)
        assert "rank 1: allreduce(float64[5], op=add)" in words


def test_only_the_receiver_hears_that_a_long_message_was_cut(ranks):
    def program(comm):
        if comm.rank == 0:
            return MPI.COMM_WORLD.Send(np.ones(100_000), 1)
        with pytest.raises(MPI.Exception) as caught:
            MPI.COMM_WORLD.Recv(np.ones(10), 0)
        return caught.value.error_class

    assert ranks(2, program) == [None, MPI.ERR_TRUNCATE]


def test_free_is_local_and_requests_outlive_what_they_use(ranks):
    def program(comm):
        twin, out = MPI.COMM_WORLD.Dup(), np.full(60_000, -1)
        every_other = MPI.LONG.Create_vector(30_000, 1, 2).Commit()
        other = 1 - comm.rank
        receive = twin.Irecv([out, 1, every_other], other)
        twin.Isend(np.arange(30_000) + comm.rank, other).Free()
        every_other.Free()
        if comm.rank == 0:
            twin.Free()
        gc.collect()
        receive.Wait()
        return np.array_equal(out[::2], np.arange(30_000) + other), set(out[1::2].tolist())

    assert ranks(2, program) == [(True, {-1})] * 2


@pytest.mark.parametrize("size", [1, 2])
def test_on_a_short_ring_each_block_arrives_from_its_own_direction(ranks, size):
    def program(comm):
        ring, out = MPI.COMM_WORLD.Create_cart([comm.size], [True]), np.zeros(2, int)
        ring.Neighbor_alltoall(np.array([1, 2]) + 10 * comm.rank, out)
        return (out - 10 * ((comm.rank + 1) % comm.size)).tolist()

    assert ranks(size, program) == [[2, 1]] * size


@pytest.mark.parametrize("size", [1, 2, 5, 9])
def test_the_checker_proves_the_exchange_on_any_graph(size):
    rng = random.Random(size)
    for _ in range(10):
        edges = [(rng.randrange(size), rng.randrange(size)) for _ in range(rng.randrange(4 * size))]
        graph = [
            Neighbours(
                tuple(tail for tail, head in rng.sample(edges, len(edges)) if head == rank),
                tuple(head for tail, head in edges if tail == rank),
            )
            for rank in range(size)
        ]
        verify_setting(exchange(graph.__getitem__), Setting(size))


def test_the_checker_finds_an_edge_that_only_one_end_knows():
    graph = [Neighbours((), (1, 1)), Neighbours((0,), ())]
    with pytest.raises(roundel.VerificationError):
        verify_setting(exchange(graph.__getitem__), Setting(2))


def test_predefined_operators_take_derived_types_of_one_kind(ranks):
    def program(comm):
        column = MPI.INT.Create_vector(2, 1, 2).Commit()
        x, out = np.arange(3 * comm.size, dtype="i"), np.full(3, -1, "i")
        MPI.COMM_WORLD.Reduce_scatter([x, column], [out, column], [1] * comm.size)
        return out.tolist()

    assert ranks(2, program) == [[0, -1, 4], [6, -1, 10]]


def test_a_datatype_never_reaches_past_its_array(ranks):
    def program(comm):
        backwards = MPI.INT.Create_vector(3, 1, -2).Commit()
        x, refused = np.arange(5, dtype="i"), []
        for spec in ([x, 6, MPI.INT], [x[3:], 1, backwards], [bytearray(7), 2, MPI.INT]):
            with pytest.raises(MPI.Exception, match="but the buffer has") as caught:
                MPI.COMM_SELF.Irecv(spec)
            refused.append(caught.value.error_class)
        out = np.zeros(3, "i")
        MPI.COMM_SELF.Sendrecv([x[4:], 1, backwards], 0, recvbuf=out)
        return refused, out.tolist()

    assert ranks(1, program) == [([MPI.ERR_BUFFER] * 3, [4, 2, 0])]


def test_dlpack_objects_and_memory_that_the_cpu_cannot_reach(ranks):
    def program(comm):
        class Exported:
            def __init__(self, array):
                self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

        class OnDevice:
            def __init__(self):
                self.page = mmap.mmap(-1, 4096, prot=0)  # as a driver maps its device's memory
                start = MPI.buffer(self.page).address
                self.__cuda_array_interface__ = {
                    "data": (start, False),
                    "typestr": "<f4",
                    "shape": (4,),
                }

        out = np.zeros(3, "f")
        MPI.COMM_WORLD.Allreduce(Exported(np.ones(3, "f")), Exported(out))
        with pytest.raises(BufferError, match="device's memory"):
            MPI.COMM_WORLD.Bcast(OnDevice())
        return out.tolist()

    assert ranks(2, program) == [[2, 2, 2]] * 2


def test_another_serialiser(ranks):
    def program(comm):
        MPI.pickle.__init__(lambda value: json.dumps(value).encode(), json.loads)
        try:
            return MPI.COMM_WORLD.allgather((comm.rank,)), MPI.COMM_WORLD.bcast({1: 2})
        finally:
            MPI.pickle.__init__()

    assert ranks(2, program) == [([[0], [1]], {"1": 2})] * 2


def test_a_serialiser_that_is_set_after_a_reduction(ranks):
    def program(comm):
        def total():
            return MPI.COMM_WORLD.allreduce((comm.rank,), lambda a, b: [type(b).__name__])

        before = total()
        MPI.pickle.__init__(lambda value: json.dumps(value).encode(), json.loads)
        try:
            return before, total()
        finally:
            MPI.pickle.__init__()

    assert ranks(2, program) == [(["tuple"], ["list"])] * 2


def test_partitions_and_generalised_requests(ranks):
    def program(comm):
        x, out, own = np.zeros(4, int), np.zeros(4, int), MPI.Grequest.Start()
        send = MPI.COMM_WORLD.Psend_init(x, 2, 1 - comm.rank)
        receive = MPI.COMM_WORLD.Precv_init(out, 2, 1 - comm.rank)
        MPI.Prequest.Startall([send, receive])
        x[2:] = 2
        send.Pready(1)
        early = send.Test()
        x[:2] = comm.rank
        threading.Timer(0.01, lambda: (send.Pready(0), own.complete("done"))).start()
        return early, MPI.Request.waitany([own]), MPI.Request.Waitall([send, receive]), out.tolist()

    assert ranks(2, program) == [(False, (0, "done"), True, [r, r, 2, 2]) for r in (1, 0)]


def test_handles_can_be_pickled_where_mpi4py_allows_it():
    for constant in (MPI.COMM_WORLD, MPI.SUM, MPI.DOUBLE, MPI.IN_PLACE, MPI.REQUEST_NULL):
        assert pickle.loads(pickle.dumps(constant)) is constant
    face = MPI.DOUBLE.Create_subarray([4, 4], [1, 4], [2, 0])
    assert pickle.loads(pickle.dumps(face)).Get_true_extent() == (64, 32)
    with pytest.raises(ValueError, match="can't be pickled"):
        pickle.dumps(MPI.Grequest.Start())


def test_a_wait_after_get_status_leaves_a_buffer_with_gaps_alone(ranks):
    def program(comm):
        x, seen = np.zeros(3, int), []
        every_other = MPI.LONG.Create_vector(2, 1, 2).Commit()
        request = MPI.COMM_WORLD.Bcast_init([x, 1, every_other])
        for turn in (1, 2):
            x[:] = turn if comm.rank == 0 else -1
            request.Start()
            while not request.Get_status():
                pass
            x[0] += 10
            request.Wait()
            seen.append(x.tolist())
        return seen

    assert ranks(2, program)[1] == [[11, -1, 1], [12, -1, 2]]


def test_a_struct_of_one_resized_type_is_not_padded():
    narrow = MPI.DOUBLE.Create_resized(0, 9)
    assert MPI.Datatype.Create_struct([3], [0], [narrow]).extent == 27
    pair = MPI.Datatype.Create_struct([1, 1], [0, 9], [narrow, narrow]).Commit()
    packed = bytearray(32)
    pair.Pack(bytes(range(36)), packed, 0, MPI.COMM_SELF)
    assert list(packed) == [byte for byte in range(36) if byte % 9 != 8]


@pytest.mark.parametrize(
    ("how", "arguments"),
    [
        ("indexed", ([1, 1], [0, 2**61])),
        ("indexed_block", (1, [0, -(2**61)])),
        ("hindexed", ([2**61, 1], [0, 8])),
    ],
)
def test_offsets_too_large_for_64_bits_are_refused(how, arguments):
    with pytest.raises(MPI.Exception, match="beyond any address"):
        getattr(MPI.DOUBLE, f"Create_{how}")(*arguments)


def test_a_root_that_changes_in_place_is_read_each_time(ranks):
    def program(_):
        world, root, seen = MPI.COMM_WORLD, np.array(0), []
        for _ in range(world.size):
            x = np.full(1, world.rank)
            world.Bcast(x, root)
            seen.append((x[0], world.bcast(world.rank, root)))
            root += 1
        return seen

    assert ranks(2, program) == [[(0, 0), (1, 1)]] * 2


def test_a_send_to_the_null_rank_excuses_no_later_buffer(ranks):
    def program(_):
        swapped = np.arange(2, dtype=">i4")
        for _ in range(2):
            MPI.COMM_WORLD.Send(swapped, MPI.PROC_NULL)
            MPI.COMM_WORLD.Recv(swapped, MPI.PROC_NULL)
        for call in MPI.COMM_WORLD.Isend, MPI.COMM_WORLD.Send, MPI.COMM_WORLD.Recv:
            with pytest.raises(BufferError):
                call(swapped, 0)

    ranks(1, program)


def test_a_wait_names_its_arguments():
    with pytest.raises(TypeError, match=r"\(status=None\)"):
        MPI.Request().Wait(timeout=5)
    with pytest.raises(TypeError, match=r"\(requests, statuses=None\)"):
        MPI.Request.Waitall()


def test_a_scatter_in_place_writes_nothing_to_overlapping_blocks(ranks):
    def program(_):
        world, own = MPI.COMM_WORLD, np.empty(6)
        memory = mmap.mmap(-1, 80, prot=mmap.PROT_READ)
        for _ in range(2):
            if world.rank:
                world.Scatterv(None, own)
            else:
                world.Scatterv([memory, [6, 6], [0, 4], MPI.DOUBLE], MPI.IN_PLACE)
        return own.tolist()

    assert ranks(2, program)[1] == [0] * 6


def test_a_subclass_of_an_operator_is_called_after_its_base(ranks):
    def program(_):
        class Twice(MPI.Op):
            def __call__(self, a, b):
                return 2 * (a + b)

        return [MPI.COMM_WORLD.allreduce(1, op) for op in (MPI.SUM, Twice(MPI.SUM), MPI.SUM)]

    assert ranks(2, program) == [[2, 4, 2]] * 2


def test_a_method_is_pickled_copied_and_blamed_like_a_function():
    assert pickle.loads(pickle.dumps(MPI.Comm.bcast)) is MPI.Comm.bcast
    assert copy.deepcopy(MPI.Comm.Bcast) is MPI.Comm.Bcast
    assert weakref.ref(MPI.Comm.bcast)() is MPI.Comm.bcast
    with pytest.raises(TypeError, match=r"^Bcast\(\): missing a required argument: 'buf'"):
        MPI.COMM_NULL.Bcast()
