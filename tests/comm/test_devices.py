"""Arrays on a device. All that runs on a GPU skips without one.

array-api-strict's other devices, and a JAX array that is spread over two CPU devices, can't be
viewed as host memory either, and take the same path.
"""

import gc
import importlib.util
import itertools
import os
import subprocess
import sys
import tracemalloc
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import MODES, Trial
from scenarios import call, raises, run

from roundel import MPI, MismatchError
from roundel.algorithms.collectives import COLLECTIVES


def strict():
    import array_api_strict as xp

    device = xp.Device("device1")
    return SimpleNamespace(
        put=lambda array: xp.asarray(np.array(array), device=device),
        get=lambda array: np.array(np.from_dlpack(array)),
    )


def torch_on(device):
    import torch

    return SimpleNamespace(
        put=lambda array: torch.from_numpy(np.array(array)).to(device),
        get=lambda array: array.cpu().numpy().copy(),
    )


def torch_cuda():
    return torch_on("cuda")


def torch_staged():
    """PyTorch's copies, run on the CPU."""
    from roundel.comm import collectives
    from roundel.runtime import devices, tensors

    usual, collectives.needs_none = devices.library_of, lambda *_: False
    devices.library_of = lambda x: devices._TORCH_ON_DEVICE if tensors.is_tensor(x) else usual(x)
    return torch_on("cpu")


def cupy():
    import cupy

    return SimpleNamespace(put=lambda array: cupy.array(array), get=lambda array: array.get("C"))


def jax_on(place):
    import jax

    return SimpleNamespace(put=lambda a: jax.device_put(np.array(a), place(jax)), get=np.array)


def jax_gpu():
    return jax_on(lambda jax: jax.devices("gpu")[0])


def jax_spread():
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    return jax_on(
        lambda jax: jax.sharding.NamedSharding(
            jax.sharding.Mesh(jax.devices("cpu"), "all"), jax.sharding.PartitionSpec()
        )
    )


NEEDS = {
    strict: ("array_api_strict", None),
    torch_staged: ("torch", None),
    jax_spread: ("jax", None),
    torch_cuda: ("torch", "torch.zeros(1, device='cuda')"),
    cupy: ("cupy", "cupy.zeros(1)"),
    jax_gpu: ("jax", "jax.devices('gpu')"),
}
KINDS = [strict, *(pytest.param(kind, marks=pytest.mark.slow) for kind in [*NEEDS][1:])]


@cache
def require(kind):
    module, probe = NEEDS[kind]
    if not importlib.util.find_spec(module):
        pytest.skip(f"needs {module}")
    if kind is strict and np.__version__.startswith("2.0."):
        pytest.skip("needs NumPy 2.1")
    command = [sys.executable, "-c", f"import {module}; {probe}"]
    if probe and (not os.path.exists("/dev/nvidiactl") or subprocess.run(command).returncode):
        pytest.skip("needs a GPU")


def same(lib, result, expected):
    """Of the same library and device too."""
    if expected is None:
        assert result is None
        return
    sample = lib.put(np.zeros(1, "f4"))
    assert (type(result), result.device) == (type(sample), sample.device)
    assert_array_equal(lib.get(result), expected, strict=True)


def every_collective(comm, lib):
    """Against the same call on host arrays."""
    for name, mode, has_out in itertools.product(
        COLLECTIVES, MODES, [False, True][: 1 + lib.writes]
    ):
        if name == "barrier" or (name == "scatterv" and not has_out):
            continue
        args, options = Trial(comm, name, 4, root=1).arguments()
        given = {"x": args[0], **options}
        if not has_out and name != "bcast":
            if mode == "nonblocking" and name == "scatter":
                continue
            given["out"] = None
            given["x"] = np.zeros((0, 2), "u4") if given["x"] is None else given["x"]
            given.pop("recv_displs", None)
        hosts = {key: np.array(given[key]) for key in ("x", "out") if given.get(key) is not None}
        ours = {key: lib.put(host) for key, host in hosts.items()}
        expected, result = (call(comm, mode, name, **given | each) for each in (hosts, ours))
        same(lib, result, expected)
        for key in hosts if lib.writes else ():
            assert_array_equal(lib.get(ours[key]), hosts[key], f"{mode} {name}")
            assert (result is ours[key]) == (expected is hosts[key])


def other_calls(comm, lib):
    rank, other = comm.rank, 1 - comm.rank
    grids = [np.arange(8, dtype="f4").reshape(2, 4) + 10 * each for each in range(2)]
    x = lib.put(grids[rank])
    for mode in MODES:
        same(lib, call(comm, mode, "allreduce", x.T), sum(grids).T)
        same(lib, call(comm, mode, "allreduce", x[0, 0], op="mean"), np.float32(5))
        same(lib, call(comm, mode, "allgather", x[:, ::2], axis=1), np.hstack(grids)[:, ::2])
        same(lib, call(comm, mode, "allgather", lib.put(grids[0][:0])), grids[0][:0])
        result, counts = call(comm, mode, "allgatherv", x, counts=[2, 2], return_counts=True)
        same(lib, result, np.vstack(grids))
        assert type(counts) is np.ndarray and counts.tolist() == [2, 2]
        assert_array_equal(call(comm, mode, "allreduce", x, np.empty((2, 4), "f4")), sum(grids))
        out = lib.put(np.zeros((2, 4), "f4")) if lib.writes else np.empty((2, 4), "f4")
        assert call(comm, mode, "sendrecv", x, other, out, other) is out
        assert_array_equal(lib.get(out) if lib.writes else out, grids[other])
        sent = comm.nonblocking.send(x, other)
        assert call(comm, mode, "recv", out, other) is out
        sent.wait()
    same(lib, comm.sendrecv(x, other, None, other), grids[other])
    same(lib, comm.scatterv(x, [1, 1]), grids[0][rank, None])
    same(lib, x, grids[rank])
    assert comm.explain("allreduce", x) == comm.explain("allreduce", grids[0])
    if not lib.writes:
        with raises(ValueError, "out is read-only"):
            comm.allreduce(x, x)


def messages_unlike_x(comm, lib):
    """What `sendrecv` gets has a form of its own, in each run."""
    x, own = lib.put(np.ones(2, "f4")), comm.rank
    usual = [np.float32([1, 2]), np.float32([3]), np.int32([4, 5]), np.uint8([[6, 7, 8]])]
    odd = [np.array(["text"]), np.array([1, 2], ">i4"), np.ones(2, "f4,i2"), np.array([0.1])]
    for message in usual + odd:
        comm.send(message, own)
    request = comm.persistent.sendrecv(x, own, None, own)
    results = [request.start().wait() for _ in usual + odd]
    for result, message in zip(results, usual, strict=False):
        same(lib, result, message)
    for result, message in zip(results[len(usual) :], odd, strict=True):
        got = result if type(result) is np.ndarray else lib.get(result)
        assert_array_equal(got, message, strict=True)
        comm.recv(source=own), comm.recv(source=own)


def shuffle_and_halo(comm, lib):
    rank, grid = comm.rank, comm.grid((2,), periodic=True)
    dest, keys, rows = np.int32([1, 0, rank]), np.arange(3) + rank, np.ones((3, 2), "f4") * rank
    expected = comm.shuffle(dest, keys, rows)
    for where in dest, lib.put(dest):
        on_host, on_device = comm.shuffle(where, keys, lib.put(rows))
        assert type(on_host) is np.ndarray and np.array_equal(on_host, expected[0])
        same(lib, on_device, expected[1])
    assert comm.shuffle(lib.put(dest)) == ()
    part = np.arange(10, dtype="f4").reshape(5, 2) + 10 * rank
    filled = grid.halo(part.copy())
    for mode in MODES:
        result = call(grid, mode, "halo", x := lib.put(part))
        same(lib, result, filled)
        assert (result is x) == lib.writes
    if lib.writes:  # the middle is computed while the ghost cells travel
        request = grid.nonblocking.halo(x := lib.put(part))
        x[2, :] = filled[2] = -1
        same(lib, request.wait(), filled)


def requests(comm, lib):
    rank = comm.rank
    x, out, own = (lib.put(np.zeros(3, "f4")) for _ in range(3))
    made = [
        comm.persistent.allreduce(x),
        comm.persistent.allreduce(x, out),
        comm.persistent.sendrecv(x, 1 - rank, own, 1 - rank),
    ]
    results = []
    for turn in range(3):
        x[...] = turn + rank
        results.append(made[0].start().wait())
        same(lib, results[0], np.full(3, 2 * turn + 1, "f4"))
        same(lib, made[1].start().wait(), np.full(3, 2 * turn + 1, "f4"))
        same(lib, made[2].start().wait(), np.full(3, turn + 1 - rank, "f4"))
    pending = [comm.nonblocking.allreduce(lib.put(np.full(3, turn, "f4"))) for turn in range(40)]
    for turn, request in enumerate(pending):
        same(lib, request.wait(), np.full(3, 2 * turn, "f4"))
    with comm.dup() as doomed, raises(MismatchError):
        doomed.allreduce(x, out, op=("sum", "max")[rank])
    cancelled = comm.nonblocking.recv(out, tag=9)
    assert cancelled.cancel()
    same(lib, out, np.full(3, 5, "f4"))


def stand_in(comm, lib):
    world, rank, other = MPI.COMM_WORLD, comm.rank, 1 - comm.rank
    x, host = lib.put(np.full(4, rank + 1, "f4")), np.empty(4, "f4")
    world.Allreduce(x, host)
    assert host.tolist() == [3] * 4
    if not lib.writes:
        with raises(BufferError, "read-only"):
            world.Allreduce(host, x)
        return
    out = lib.put(np.full(6, -1, "f4"))
    world.Allgatherv([x, 2], [out, ([2, 2], [4, 1])])
    same(lib, out, np.float32([-1, 2, 2, -1, 1, 1]))
    world.Iallreduce(MPI.IN_PLACE, [x, MPI.FLOAT]).Wait()
    same(lib, x, np.full(4, 3, "f4"))
    request = world.Bcast_init(buf=x, root=1)
    for turn in range(2):
        x[...] = turn + 10 * rank
        request.Start(), request.Wait()
        same(lib, x, np.full(4, turn + 10, "f4"))
    world.Sendrecv([x, 1], other, recvbuf=out, source=other)  # shorter than its receive
    world.Bsend([x, 2], other)
    world.Mprobe(other).Recv([out, (2, 4)])
    same(lib, out, np.float32([11, 2, 2, -1, 11, 11]))

    # Two receives share an array, whose middle the program changes meanwhile.
    grid = lib.put(np.full((2, 4), rank, "f4"))
    columns = [MPI.FLOAT.Create_subarray([2, 4], [2, 1], [0, at]).Commit() for at in (0, 3)]
    pending = [world.Irecv([grid, 1, column], other, tag) for tag, column in enumerate(columns)]
    grid[:, 1:3] = 5
    for tag in range(2):
        world.Send(np.float32([7 + tag] * 2), other, tag)
    MPI.Request.Waitall(pending)
    same(lib, grid, np.float32([[7, 5, 5, 8]] * 2))

    turned = lib.put(np.arange(4, dtype="f4").reshape(2, 2)).T  # MPI goes by the order in memory
    world.Sendrecv(turned, other, recvbuf=host, source=other)
    assert host.tolist() == [0, 1, 2, 3]


def everything(comm, kind):
    lib = kind()
    lib.writes = kind not in (jax_gpu, jax_spread)
    for check in (
        every_collective,
        other_calls,
        messages_unlike_x,
        shuffle_and_halo,
        stand_in,
        *[requests] * lib.writes,
    ):
        check(comm, lib)


@pytest.mark.parametrize("kind", KINDS)
def test_every_call_takes_them(ranks, kind):
    require(kind)
    (ranks(2, everything, kind) if kind is strict else run(everything, 2, kind))


def reuse(comm):
    from roundel.runtime.devices import library_of

    lib = strict()
    x, out = lib.put(np.ones(2**16)), lib.put(np.ones(2**16))
    with pytest.raises(RuntimeError, match="device1"):
        np.asarray(x, float)
    comm.allreduce(x, out)
    gc.disable()
    idle = {*library_of(x)._idle}
    tracemalloc.start()
    try:
        for _ in range(5):
            comm.allreduce(x, out), comm.nonblocking.allreduce(x, out).wait()
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert {*library_of(x)._idle} == idle
    assert kept < 2**18


def test_host_memory_is_used_again(ranks):
    require(strict)
    ranks(1, reuse)


def on_a_side_stream(comm):
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(2**20, device="cuda")
        torch.cuda._sleep(10**8)
        x += comm.rank + 1
        request = comm.nonblocking.allreduce(x, x)
    assert request.wait().eq(3).all()


@pytest.mark.slow
def test_the_producers_stream_is_waited_for():
    require(torch_cuda)
    run(on_a_side_stream, 2)


@pytest.mark.skipif(not np.__version__.startswith("2.0."), reason="needs NumPy 2.0")
def test_a_numpy_that_cannot_copy_from_a_device_is_named(ranks):
    pytest.importorskip("array_api_strict")
    with pytest.raises(TypeError, match=r"copying it needs NumPy 2\.1"):
        ranks(1, lambda comm: comm.allreduce(strict().put(np.ones(2))))
