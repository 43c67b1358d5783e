"""Background progress, futures, groups and failures."""

import gc
import os
import signal
import threading
import time
import tracemalloc
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from compat.torch_calls import LARGE, data, same
from repeats import python_in_repeats, python_run_by
from scenarios import is_stopped
from torch.distributed import ReduceOp

import roundel
from roundel import MPI

SOON = timedelta(seconds=0.3)


def total(size, shape=(5,), block=0):
    return sum(data(rank, shape, block=block) for rank in range(size))


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def meet():
    """A barrier outside PyTorch."""
    roundel.world().barrier()


def blocking(options, **fields):
    for name, value in {"asyncOp": False, **fields}.items():
        setattr(options, name, value)
    return options


def check_a_repeated_call_runs_no_python(rank, size):
    """These are the calls that `dist.all_reduce` and its like make, before they wait."""
    group, ones, c10d = dist.group.WORLD, torch.ones, torch._C._distributed_c10d

    def all_reduce(x, **fields):
        group.allreduce([x], blocking(c10d.AllreduceOptions(), **fields))

    def all_to_all(splits):
        group.all_to_all_single(
            ones(2 * size), ones(2 * size), splits, splits, blocking(c10d.AllToAllOptions())
        )

    assert python_run_by(lambda: all_reduce(ones(3))), "the first call does"
    calls = {
        "all_reduce": lambda: all_reduce(ones(3)),
        "maximum": lambda: all_reduce(ones(2, 3, dtype=torch.int64), reduceOp=ReduceOp.MAX),
        "bfloat16": lambda: all_reduce(ones(LARGE, dtype=torch.bfloat16)),
        "transposed": lambda: all_reduce(ones(2, 3).T),
        "reduce": lambda: group.reduce([ones(3)], blocking(c10d.ReduceOptions(), rootRank=1)),
        "broadcast": lambda: group.broadcast([ones(3)], blocking(c10d.BroadcastOptions())),
        "all_gather": lambda: group.allgather(
            [[ones(3) for _ in range(size)]], [ones(3)], blocking(c10d.AllgatherOptions())
        ),
        "all_gather_into_tensor": lambda: group.all_gather_single(
            ones(3 * size), ones(3), blocking(c10d.AllgatherOptions())
        ),
        "reduce_scatter_tensor": lambda: group.reduce_scatter_single(
            ones(3), ones(3 * size), blocking(c10d.ReduceScatterOptions())
        ),
        "all_to_all_single": lambda: all_to_all([]),
        "all_to_all_single with splits": lambda: all_to_all([2] * size),
    }
    found = python_in_repeats(calls)
    assert not found, found


def check_work_advances_with_no_wait(rank, size):
    for op, divisor in [(ReduceOp.SUM, 1), (ReduceOp.AVG, size)]:
        x, expected = data(rank, LARGE), total(size, LARGE) / divisor
        dist.all_reduce(x, op, async_op=True)
        eventually(lambda x=x, expected=expected: torch.equal(x, expected))


def check_work_and_future(rank, size):
    x = data(rank)
    if rank:
        meet()
    work = dist.all_reduce(x, async_op=True)
    doubled = work.get_future().then(lambda future: 2 * future.value()[0])
    if rank == 0:
        assert not work.is_completed() and not doubled.done()
        with pytest.raises(TimeoutError, match="not arrived"):
            work.wait(SOON)
        meet()
    same(doubled.wait(), 2 * total(size))
    assert work.is_completed() and work.is_success() and work.wait()
    assert work.result()[0] is x and work.get_future().wait()[0] is x


def check_a_wait_that_timed_out_leaves_the_tensor_alone(rank, size):
    x = data(rank, LARGE)
    if rank:
        meet()
    work = dist.all_reduce(x, async_op=True)
    if rank == 0:
        with pytest.raises(TimeoutError):
            work.wait(SOON)
        x.fill_(-7)
        meet()
    else:
        work.wait()
    meet()
    assert rank or bool((x == -7).all())
    work.wait()
    same(x, total(size, LARGE))


def check_many_futures(rank, size):
    works = [dist.all_reduce(data(rank, block=block), async_op=True) for block in range(200)]
    futures = [work.get_future() for work in works]
    works[100].wait()
    for block, (x,) in enumerate(torch.futures.wait_all(futures)):
        same(x, total(size, block=block))


def check_future_behind_one_that_lasts(rank, size):
    lasting = dist.irecv(torch.empty(5), (rank - 1) % size).get_future()
    dist.all_reduce(data(rank), async_op=True).get_future().wait()
    assert not lasting.done()
    meet()
    dist.send(data(rank), (rank + 1) % size)
    same(lasting.wait()[0], data((rank - 1) % size))


def check_callback_that_waits_for_a_future(rank, size):
    def again(future):
        time.sleep(0.02 * rank)
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    time.sleep(0.02 * rank)
    first = dist.all_reduce(data(rank), async_op=True).get_future()
    same(first.then(again).wait(), size * total(size))
    eventually(lambda: all("futures" not in thread.name for thread in threading.enumerate()))


def check_barrier_completes_earlier_calls(rank, size):
    dist.all_reduce(x := data(rank, (2000, 1000)).t(), async_op=True)
    dist.barrier()
    same(x, total(size, (2000, 1000)).t())


def check_polling_a_barrier_does_not_wait_for_earlier_calls(rank, size):
    """Rank 1 has sent its part of the barrier, but is stopped with most of the sum to do."""
    pid, pair = roundel.world().allgather(os.getpid())[1], dist.new_group([0, 1])
    if rank == 0:
        eventually(lambda: is_stopped(pid))
    if rank < 2:
        dist.all_reduce(x := data(rank, (2000, 1000)), group=pair, async_op=True)
        barrier = dist.barrier(pair, async_op=True)
        if rank == 1:
            os.kill(pid, signal.SIGSTOP)
        else:
            completed = barrier.is_completed()
            os.kill(pid, signal.SIGCONT)
            assert not completed
        barrier.wait()
        same(x, total(2, (2000, 1000)))


def check_a_barrier_that_times_out_leaves_earlier_calls_to_finish(rank, size):
    group = dist.new_group()
    if rank:
        meet()
    work = dist.all_reduce(x := data(rank), group=group, async_op=True)
    if rank == 0:
        with pytest.raises(TimeoutError, match=r"waited 0.3 s in barrier"):
            dist.barrier(group, timeout=SOON)
        meet()
    work.wait()
    same(x, total(size))


def check_dropped_work_keeps_its_tensor_only_while_it_runs(rank, size):
    if rank:
        meet()
    dist.all_reduce(x := data(rank, LARGE), async_op=True)
    if rank == 0:
        x = weakref.ref(x)
        gc.collect()
        assert x() is not None
        meet()
    for _ in range(3):
        dist.all_reduce(data(rank, LARGE), async_op=True).wait()
    assert x() is None if rank == 0 else torch.equal(x, total(size, LARGE))


def check_contiguous_tensors_are_not_copied(rank, size):
    for dtype in (torch.float32, torch.bfloat16):
        x, whole = torch.ones(2**20, dtype=dtype), torch.ones(size, 2**20, dtype=dtype)
        parts, others = list(whole), list(whole.clone())
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            tracemalloc.start()  # for NumPy's arrays
            dist.all_reduce(x, ReduceOp.AVG)
            dist.all_gather_single(whole, x)
            dist.all_gather(parts, parts[rank])
            dist.reduce_scatter(x, parts)
            dist.all_to_all(others, parts, async_op=True).wait()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert max(peak, *(event.cpu_memory_usage for event in profile.function_events)) < x.nbytes
        assert x.untyped_storage().resizable()


def check_groups(rank, size):
    ends, backwards = [0, size - 1], list(range(size))[::-1]
    for members, options in [
        (ends, {}),
        ([1], {}),
        (backwards, {"sort_ranks": False}),
        (ends, {"use_local_synchronization": True}),
        (ends, {"use_local_synchronization": True}),
    ]:
        group = dist.new_group(members, **options)
        if rank in members:
            dist.all_gather(outs := [torch.empty(5) for _ in members], data(rank), group)
            same(outs, [data(member) for member in members])
            dist.broadcast(x := data(rank), members[-1], group)
            same(x, data(members[-1]))
            assert dist.get_backend(group) == group.name() == "roundel"
            dist.destroy_process_group(group)


def check_groups_in_opposite_orders(rank, size):
    calls = [(data(rank, block=block), dist.new_group()) for block in (0, 1)]
    works = [dist.all_reduce(x, group=g, async_op=True) for x, g in calls[:: -1 if rank else 1]]
    for work in works:
        work.wait()
    same([x for x, _ in calls], [total(size, block=block) for block in (0, 1)])


def check_mismatches(rank, size):
    x = torch.ones(4)
    for call, text in [
        (lambda g: dist.all_reduce(torch.ones(4 + bool(rank)), group=g), r"float32\[5\]"),
        (lambda g: dist.all_reduce(x.int() if rank else x, group=g), "same dtype"),
        (lambda g: dist.all_reduce(x, ReduceOp.AVG if rank else ReduceOp.SUM, g), "averaging"),
        (lambda g: dist.all_reduce(x, group=g) if rank else dist.barrier(g), "same calls"),
        (lambda g: dist.all_reduce(x[: 1 + rank], group=g, async_op=True).wait(), "same length"),
    ]:
        group = dist.new_group()
        with pytest.raises(roundel.MismatchError, match=text) as caught:
            call(group)
        assert isinstance(caught.value, RuntimeError)
    work = dist.all_reduce(x[: 1 + rank], group=dist.new_group(), async_op=True)
    with pytest.raises(RuntimeError, match="MismatchError: the ranks disagree"):
        work.get_future().wait()
    assert isinstance(work.exception(), roundel.MismatchError) and not work.is_success()
    dist.all_reduce(x := data(rank))
    same(x, total(size))


def check_ddp_sees_a_mismatch(rank, size):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2))
    with pytest.raises(RuntimeError, match="the ranks disagree"):
        dist.barrier() if rank else model(torch.ones(3)).sum().backward()


def check_time_limits(rank, size):
    x = torch.ones(1)
    for limit, call in [
        (SOON, lambda g: dist.all_reduce(x, group=g)),
        (SOON, lambda g: dist.all_reduce(x, group=g, async_op=True).get_future().wait()),
        (None, lambda g: dist.barrier(g, timeout=SOON)),
        (None, lambda g: g.monitored_barrier(SOON)),
    ]:
        group = dist.new_group([0, 1], timeout=limit)
        if rank == 0:
            with pytest.raises(RuntimeError, match=r"waited 0.3 s in .*rank 1 has not arrived"):
                call(group)
        meet()
        if rank == 1:
            with pytest.raises(TimeoutError, match=r"rank 0 waited 0.3 s"):
                dist.barrier(group)


def check_deadlock_across_groups(rank, size):
    groups = dist.new_group(), dist.new_group()
    with pytest.raises(roundel.DeadlockError, match="process group"):
        dist.barrier(groups[bool(rank)])


def check_destroy_completes_what_is_pending(rank, size):
    group = dist.new_group()
    time.sleep(0.05 * rank)
    unmatched = dist.irecv(torch.empty(1), group=group)
    future = dist.all_reduce(x := data(rank, LARGE), group=group, async_op=True).get_future()
    dist.destroy_process_group(group)
    same(x, total(size, LARGE))
    assert future.wait()[0] is x and "cancelled" in str(unmatched.exception())
    with pytest.raises(ValueError, match="closed"):
        group.allreduce(x)


def check_abort(rank, size):
    group = dist.new_group()
    if rank == 0:
        work = dist.barrier(group, async_op=True)
        dist.distributed_c10d._abort_process_group(group)
        assert "abort" in str(work.exception())
    meet()
    if rank:
        with pytest.raises(roundel.RankFailedError, match="rank 0"):
            dist.all_reduce(torch.ones(1), group=group)


def check_polling_obeys_the_time_limit(rank, size):
    group = dist.new_group(timeout=SOON)
    if rank == 0:
        receive = dist.irecv(x := torch.empty(5), 1, group)
        assert not receive.is_completed()
        work = dist.all_reduce(data(rank), group=group, async_op=True)
        eventually(work.is_completed)
        assert isinstance(work.exception(), TimeoutError)
        assert not receive.is_completed()  # a message may be polled for without end
    dist.barrier()
    if rank == 0:
        eventually(receive.is_completed)
        same(x, data(1))
    elif rank == 1:
        dist.send(data(1), 0, group)


def _front_ends():
    """Calls that sum or spread a tensor in place, with the rank and the mode mattering."""
    comm, world = roundel.world(), MPI.COMM_WORLD

    def started(request):
        request.Start()
        request.Wait()

    return {
        "own": lambda x: comm.allreduce(x, x),
        "own, non-blocking": lambda x: comm.nonblocking.allreduce(x, x).wait(),
        "own, persistent": lambda x: comm.persistent.allreduce(x, x).start().wait(),
        "own, bcast": comm.bcast,
        "stand-in": lambda x: world.Allreduce(MPI.IN_PLACE, x),
        "stand-in, persistent": lambda x: started(world.Allreduce_init(MPI.IN_PLACE, x)),
        "stand-in, bcast": world.Bcast,
        "backend": dist.all_reduce,
        "backend, async": lambda x: dist.all_reduce(x, async_op=True).wait(),
        "backend, bcast": lambda x: dist.broadcast(x, 0),
    }


def check_tensors_without_values_are_refused_by_name(rank, size):
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed.tensor import DTensor, Replicate, init_device_mesh

    def shortened(nbytes, part=slice(None)):
        tensor = torch.ones(1000)[part]
        tensor.untyped_storage().resize_(nbytes)
        return tensor

    spread = DTensor.from_local(
        torch.full((4,), 3.0), init_device_mesh("cpu", (size,)), [Replicate()]
    )
    for name, call in _front_ends().items():
        call(torch.ones(4))  # so that the engine remembers the call
        for x, error, text in [
            (spread, TypeError, "is a DTensor"),
            (spread[1:], TypeError, "is a DTensor"),
            (FakeTensorMode().from_tensor(torch.ones(4)), TypeError, "is a FakeTensor"),
            (torch.ones(4, device="meta"), TypeError, "is a meta tensor"),
            (torch._efficientzerotensor(4), ValueError, "no memory"),
            (shortened(0), ValueError, "freed or resized"),
            (shortened(0, slice(5, None)), ValueError, "freed or resized"),
            (shortened(3996), ValueError, "freed or resized"),
            (shortened(2000, slice(None, None, 2)), ValueError, "freed or resized"),
        ]:
            if name.startswith("backend") and text in ("is a FakeTensor", "is a meta tensor"):
                continue  # as with Gloo, these reach PyTorch's own kernels
            with pytest.raises(error, match=text):
                print(name, call(x))


def check_lazy_tensors_and_subclasses(rank, size):
    from torch.distributed._functional_collectives import all_reduce

    class Tagged(torch.Tensor):
        pass

    for name, call in _front_ends().items():
        total = 3.0 if "bcast" in name else 3.0 * size
        call(torch.ones(4))
        for x in (
            all_reduce(torch.full((4,), 3.0), "max", dist.group.WORLD),
            torch.full((4,), 3.0).as_subclass(Tagged),
            torch.full((4,), 3.0, dtype=torch.bfloat16),
        ):
            call(x)
            assert x.tolist() == [total] * 4, name
        for x in torch.full((4,), -3.0)._neg_view(), torch.full((4,), 3 - 3j).conj():
            expected = x * (total / 3)
            if "backend" in name and x.is_conj():  # PyTorch refuses it itself
                with pytest.raises(RuntimeError, match="conjugated"):
                    call(x)
            elif "backend" in name:
                call(x)
                assert torch.equal(x, expected)
            else:
                with pytest.raises(TypeError, match="lazy view"):
                    call(x)


def check_storage_that_changes_between_two_starts(rank, size):
    comm, world = roundel.world(), MPI.COMM_WORLD
    for change in (
        lambda x: x.untyped_storage().resize_(0),
        lambda x: x.untyped_storage().resize_(2**22),
        lambda x: x.resize_(2**20),
        lambda x: x.set_(torch.ones(4)),
    ):
        x, other = torch.ones(4), torch.ones(4)
        own = comm.persistent.allreduce(x), comm.persistent.allreduce(other, x)
        theirs = (
            world.Allreduce_init([x, MPI.FLOAT], other),
            world.Recv_init(x, rank),
            world.Bsend_init(x, rank),
            world.Psend_init(x, 2, rank),
        )
        assert own[0].start().wait().tolist() == [size] * 4
        change(x)
        for start in *(each.start for each in own), *(each.Start for each in theirs):
            with pytest.raises(ValueError, match="resized"):
                start()


def check_a_future_is_done_once_its_work_was_waited_for(rank, size):
    for dtype, op in [(torch.half, ReduceOp.SUM), (torch.float32, ReduceOp.AVG)] * 100:
        work = dist.all_reduce(x := torch.ones(2, dtype=dtype), op, async_op=True)
        future = work.get_future()
        work.wait()
        same(future.value(), [x])
        assert work.get_future().done()


def check_a_barrier_delivers_a_call_whose_wait_timed_out(rank, size):
    if rank:
        meet()
    work = dist.all_reduce(x := data(rank), async_op=True)
    if not rank:
        with pytest.raises(TimeoutError):
            work.wait(timedelta(milliseconds=10))
        meet()
    for _ in range(5):  # these make the group forget calls that have ended
        dist.all_reduce(torch.ones(1), async_op=True).wait()
    dist.barrier()
    same(x, total(size))


def check_tensors_that_share_memory_are_reduced_once(rank, size):
    for asynchronous in False, True:
        x, y = data(rank), data(rank, block=1)
        work = dist.all_reduce_coalesced([x, y[1:], x, y[:3]], async_op=asynchronous)
        if asynchronous:
            work.wait()
        same([x, y], [total(size), total(size, block=1)])


def check_split_sizes_that_are_tensors(rank, size):
    splits, out = [*torch.full((size,), 2)], torch.empty(2 * size)
    dist.all_to_all_single(out, torch.full((2 * size,), float(rank)), splits, splits)
    same(out, torch.arange(float(size)).repeat_interleave(2))
