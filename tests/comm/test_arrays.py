"""Any dtype, any layout and anything that looks like an array."""

import array
import ctypes
import importlib.util
import itertools
import tracemalloc
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import MODES
from programs import COLLECTIVES, DTYPES, LAYOUTS, PADDED, Case


def run_cases(comm, cases):
    own = Random(comm.rank)
    for index, (collective, dtype, shape, mode, layouts) in enumerate(cases):
        case = Case(comm, collective, np.dtype(dtype), shape, mode, layouts, Random(index), own)
        case.keywords = {
            name: [*value] if hasattr(value, "__next__") else value
            for name, value in case.keywords.items()
        }
        case.start().finish()
        case.start().finish()


def every_dtype(comm, collective):
    modes, outs = itertools.cycle(MODES), itertools.cycle([None, "plain", "overlap", "strided"])
    run_cases(comm, [(collective, d, (5,), next(modes), ("plain", next(outs))) for d in DTYPES])


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_dtype(ranks, collective):
    ranks(3, every_dtype, collective)


def every_layout(comm, collective):
    pairs = [*itertools.product(LAYOUTS, [*LAYOUTS, None, "overlap"])]
    pairs = [pairs[(index + 20 * comm.rank) % len(pairs)] for index in range(len(pairs))]
    modes = itertools.cycle([*MODES, "persistent"])
    run_cases(comm, [(collective, "f8", (3, 2), next(modes), pair) for pair in pairs])


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_pair_of_layouts_with_ranks_that_differ(ranks, collective):
    ranks(3, every_layout, collective)


def broadcast_inputs(comm):
    row = np.arange(3.0) + comm.rank
    x = np.broadcast_to(row, (4, 3))
    request = comm.persistent.allreduce(x)
    for _ in range(2):
        row += 10
        assert_array_equal(request.start().wait(), [2 * (row - comm.rank) + 1] * 4)
        expected = [row - comm.rank] * 2 + [row - comm.rank + 1] * 2
        assert_array_equal(comm.alltoall(x), expected)


def test_broadcast_inputs(ranks):
    ranks(2, broadcast_inputs)


def same(result, expected):
    assert type(result) is type(expected)
    assert_array_equal(result, expected, strict=True)


def scalars(comm):
    rank = comm.rank
    frozen = np.array(7.0)
    frozen.flags.writeable = False
    for _ in range(3):
        same(comm.allreduce(rank + 1), np.int64(6))
        same(comm.allreduce(rank + 0.5), np.float64(4.5))
        same(comm.allreduce(1j), np.complex128(3j))
        same(comm.allreduce(np.float32(2), op="prod"), np.float32(8))
        same(comm.allreduce(np.array(2)), np.int64(6))
        same(comm.allreduce(np.array(2, ">i4")), np.int32(6))
        same(comm.allreduce(rank == 1, op=np.logical_or), np.True_)
        same(comm.nonblocking.allreduce(rank, op="max").wait(), np.int64(2))
        same(comm.persistent.scan(1).start().wait(), np.int64(rank + 1))
        same(comm.allgather(rank), np.arange(3))
        same(comm.allgatherv(rank, counts=[1, 1, 1]), np.arange(3))
        same(comm.allgather("abc"[rank]), np.array(["a", "b", "c"]))
        assert comm.bcast(frozen if rank == 0 else np.array(0.0)) == 7
        same(comm.bcast(rank + 0.5), np.float64(0.5))
        same(comm.bcast(np.datetime64(rank, "D"), root=2), np.datetime64(2, "D"))
        for out in np.zeros((), int), np.zeros(1, int):
            assert comm.allreduce(2, out) is out
            assert out == 6


def test_a_scalar_is_one_row_and_reduces_to_a_scalar(ranks):
    ranks(3, scalars)


def lists(comm):
    rank = comm.rank
    same(comm.allreduce([[1, rank]]), np.array([[2, 1]]))
    same(comm.alltoall((rank, 10 + rank)), np.array([0, 1]) + 10 * rank)
    same(comm.allgather(range(rank, rank + 2)), np.array([0, 1, 1, 2]))
    x = [rank, rank]
    same(comm.bcast(x, root=1), np.array([1, 1]))
    assert x == [rank, rank]

    total, spread = comm.persistent.allreduce(x), comm.persistent.bcast(x, root=1)
    for turn in range(3):
        x[0] = 10 * turn + rank
        same(total.start().wait(), np.array([20 * turn + 1, 1]))
        same(spread.start().wait(), np.array([10 * turn + 1, 1]))
    x[0] = 0.5
    with pytest.raises(TypeError, match="held int64 when the request was made"):
        total.start()
    x[:] = [1]
    with pytest.raises(ValueError, match=r"had the shape \(2,\)"):
        total.start()


def test_lists_are_read_at_each_start(ranks):
    ranks(2, lists)


TENSORS_ARE_WRITABLE = np.from_dlpack(np.ones(1)).flags.writeable


class Tensor:
    """An array that shows itself only through DLPack."""

    def __init__(self, data, device=1):
        self._data, self._device = data, device

    def __dlpack__(self, **options):
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._device, 0


def buffers_and_tensors(comm):
    rank = comm.rank
    for _ in range(2):
        out = bytearray(4)
        assert comm.allgather(b"ab" if rank else b"cd", out) is out
        assert out == b"cdab"
        numbers = array.array("d", [rank, 2])
        assert comm.allreduce(numbers, numbers) == array.array("d", [1, 4])
        assert [*comm.bcast((ctypes.c_int32 * 2)(rank, 5), root=1)] == [1, 5]
        data = bytearray([rank + 1] * 4)
        comm.allreduce(memoryview(data)[::2], memoryview(data)[1::2])
        assert [*data] == [rank + 1, 3] * 2
        grid = np.zeros((2, 3), "f4")
        tensor = Tensor(grid[:, 1])
        if TENSORS_ARE_WRITABLE:
            assert comm.allgather(Tensor(np.float32([rank + 1])), tensor) is tensor
        else:
            with pytest.raises(ValueError, match=r"read-only, as NumPy before 2\.2\.5"):
                comm.allgather(np.float32([rank + 1]), tensor)
            comm.allgather(Tensor(np.float32([rank + 1])), grid[:, 1])
        assert grid.tolist() == [[0, 1, 0], [0, 2, 0]]


def test_buffers_and_dlpack_tensors(ranks):
    ranks(2, buffers_and_tensors)


def torch_tensors(comm):
    import torch

    for dtype in torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.complex64:
        x = (torch.arange(6).reshape(2, 3) + comm.rank).to(dtype)
        out, expected = torch.zeros(3, 2, dtype=dtype), 2 * (x - comm.rank) + 1
        assert comm.allreduce(x.T, out) is out
        assert torch.equal(out, expected.T)
        request = comm.persistent.allreduce(x, x)
        x += 1
        assert torch.equal(request.start().wait(), expected + 2)
        out.untyped_storage().resize_(0)  # as FSDP does; `Tensor.numpy()` would forbid it
    same(comm.allreduce(torch.ones(2, requires_grad=True)), np.float32([2, 2]))
    with pytest.raises(TypeError, match="device's memory"):
        comm.allreduce(torch.ones(2, device="meta"))
    for odd in torch.ones(2).to_sparse(), torch.ones(2, dtype=torch.complex64).conj():
        with pytest.raises(TypeError, match="x can't be viewed as an array"):
            comm.allreduce(odd)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_torch_tensors(ranks):
    ranks(2, torch_tensors)


def what_is_no_array(comm):
    for x in np.array([{}]), [1, None], {1: 2}, 2**70, np.array(["a"], "T"), np.zeros(1, "O,i4"):
        with pytest.raises(TypeError, match=r"comm\.objects"):
            comm.allgather(x)
    on_device = type("OnDevice", (), {"__cuda_array_interface__": {}})()
    for x in Tensor(np.ones(2), device=2), on_device:
        with pytest.raises(TypeError, match="x is in a device's memory"):
            comm.allreduce(x)
        with pytest.raises(TypeError, match="out is in a device's memory"):
            comm.allreduce(np.ones(2), x)
    with pytest.raises(TypeError, match="masked array"):
        comm.allreduce(np.ma.array([1, 2], mask=[0, 1]))


def test_objects_devices_and_masks_are_refused(ranks):
    ranks(1, what_is_no_array)


def equal_records(comm):
    fields = [("mask", "u1"), ("value", "f8")]
    x = np.array([(comm.rank, 1.5)], fields)
    assert comm.allgather(x.view(np.recarray) if comm.rank else x).tolist() == [(0, 1.5), (1, 1.5)]
    spelt_out = {"names": PADDED.names, "formats": ["f8", "i4"], "offsets": [0, 8], "itemsize": 16}
    assert comm.allreduce(np.ones(1, spelt_out if comm.rank else PADDED)).tolist() == [(2, 2)]


def test_equal_records_match_however_they_were_made(ranks):
    ranks(2, equal_records)


def alltoallv_in_place_and_nearly(comm):
    """Calls that look alike, where the blocks coincide only sometimes."""
    rank, apart = comm.rank, np.zeros(8, int)
    for displs, recv_displs in [([0, 4], [0, 4]), ([0, 4], [0, 3]), ([1, 5], [1, 5])] * 2:
        for own, other in (2, 3), (0, 3), (1, 0):
            for in_place in True, False:
                counts = [other, own] if rank else [own, other]
                x = np.arange(8) + 10 * rank
                out = x if in_place else apart
                expected = out.copy()
                for source in 0, 1:
                    block = np.arange(counts[source]) + displs[rank] + 10 * source
                    expected[recv_displs[source] :][: len(block)] = block
                tables = {"displs": displs, "recv_counts": counts, "recv_displs": recv_displs}
                same(comm.alltoallv(x, counts, out, **tables), expected)


def test_repeated_alltoallv_in_place(ranks):
    ranks(2, alltoallv_in_place_and_nearly)


def many_axes(comm):
    for axes in 6, 7, 8, 20, 7, 6:
        x = np.full((2, *[1] * (axes - 2), 2), comm.rank + 1)
        same(comm.allreduce(x, np.empty_like(x)), np.full_like(x, 3))


def test_arrays_with_many_axes(ranks):
    ranks(2, many_axes)


def bytes_allocated(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def copies(comm):
    rows = 2**17
    whole, counts = np.ones(3 * rows), [rows] * 3
    own, first = whole[comm.rank * rows :][:rows], whole[:rows]
    raw, other = bytearray(8 * rows), np.empty(3 * rows)
    calls = {
        "allreduce": lambda: comm.allreduce(whole, whole),
        "reduce": lambda: comm.reduce(whole, whole, root=1),
        "scan": lambda: comm.scan(whole, whole),
        "exscan": lambda: comm.exscan(whole, whole),
        "alltoall": lambda: comm.alltoall(whole, whole),
        "alltoallv": lambda: comm.alltoallv(whole, counts, whole),
        "allgather": lambda: comm.allgather(own, whole),
        "allgatherv": lambda: comm.allgatherv(own, whole),
        "gather": lambda: comm.gather(own, whole, root=1),
        "gatherv": lambda: comm.gatherv(own, whole, root=1),
        "scatter": lambda: comm.scatter(whole, own, root=1),
        "scatterv": lambda: comm.scatterv(whole, counts, own, root=1),
        "reduce_scatter": lambda: comm.reduce_scatter(whole, own),
        "reduce_scatter to the front": lambda: comm.reduce_scatter(whole, first),
        "reduce_scatterv": lambda: comm.reduce_scatterv(whole, counts, own),
        "buffer": lambda: comm.bcast(raw),
        "tensor": lambda: comm.allreduce(
            Tensor(whole), Tensor(other) if TENSORS_ARE_WRITABLE else other
        ),
        "shifted": lambda: comm.allreduce(whole[1:], whole[:-1]),
    }
    return [name for name, call in calls.items() if bytes_allocated(call) >= 8 * rows]


def test_only_an_unusual_overlap_is_copied(ranks):
    assert ranks(3, copies) == [["shifted"]] * 3


def shared_arrays(comm):
    for shape, dtype in (5, float), ((300, 500), "f4"), ((0, 3), "i2"), ((), int), (9000, PADDED):
        made = comm.empty(shape, dtype)
        assert type(made) is np.ndarray
        assert (made.shape, made.dtype) == (np.empty(shape).shape, dtype)
        assert made.flags.carray
    kept = []
    for turn in range(12):  # freed arrays make room for new ones, and leave the others alone
        x = comm.empty(40_000 + 1000 * turn, int)
        x[:] = np.arange(len(x)) + turn + comm.rank
        total = comm.allreduce(x, comm.empty(len(x), int))
        kept = [*kept[-2:], (total[5:], 2 * (np.arange(5, len(x)) + turn) + 1)]
        for view, expected in kept:
            assert_array_equal(view, expected)
    with pytest.raises(TypeError, match=r"comm\.objects"):
        comm.empty(3, object)
    with pytest.raises(ValueError, match="negative"):
        comm.empty(-1)


def test_empty_gives_ordinary_arrays(ranks):
    ranks(2, shared_arrays)


def sizes_left_out(comm, mode):
    def call(name, *args, **keywords):
        made = getattr(comm.persistent if mode else comm, name)(*args, **keywords)
        return made.start().wait() if mode else made

    rank = comm.rank
    for turn in range(3):
        counts = [(rank + other + turn) % 3 for other in range(3)]
        received = call("alltoallv", np.full((3, 2), rank, "f4"), counts)
        same(received, np.repeat(np.float32([[0, 0], [1, 1], [2, 2]]), counts, axis=0))
        x, everything = np.full(rank + turn, rank), np.repeat([0, 1, 2], np.arange(3) + turn)
        same(call("allgatherv", x), everything)
        gathered = call("gatherv", x, root=turn)
        assert gathered is None if rank != turn else np.array_equal(gathered, everything)
        # Only some ranks give an `out`, and only the root has data.
        out = np.empty_like(x) if rank == 1 else None
        data = (everything, np.arange(3) + turn) if rank == turn else (None, None)
        same(call("scatterv", *data, out, root=turn), x)
        records = np.arange(6 * (turn + 1)).astype(PADDED).reshape(3, 2, -1)
        same(call("scatter", records if rank == turn else None, root=turn), records[rank, None])
        wide = np.ones(3, [(f"field {index}", "u1") for index in range(40)])  # a long description
        same(call("scatter", wide if rank == turn else None, root=turn), wide[:1])


@pytest.mark.parametrize("persistent", [False, True])
def test_missing_sizes_are_exchanged(ranks, persistent):
    ranks(3, sizes_left_out, persistent)
