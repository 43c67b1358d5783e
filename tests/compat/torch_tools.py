"""Tracers, the compiler, the profiler and their like see what they see with Gloo."""

import time
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from compat.torch_models import compare, layers
from compat.torch_ranks import gloo_group
from torch import nn
from torch._dynamo import convert_frame
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._shard import sharded_tensor, sharding_spec
from torch.distributed.tensor.debug import CommDebugMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel

import roundel


def as_with_gloo(observe):
    """What `observe(group)` gives, once the engine remembers the calls that it may make."""
    every_call(torch.ones(2), dist.group.WORLD)
    ours, theirs = observe(dist.group.WORLD), observe(gloo_group())
    assert ours == theirs, (ours, theirs)
    return ours


def every_call(x, group):
    rank, size = group.rank(), group.size()
    x = x + rank
    parts, whole = [x * 0 for _ in range(size)], x.repeat(size)
    dist.all_reduce(x, dist.ReduceOp.MAX, group)
    dist.all_gather(parts, x + rank, group)
    dist.all_gather_into_tensor(whole, parts[rank], group)
    dist.all_to_all_single(swapped := whole * 0, whole + rank, group=group)
    dist.reduce_scatter_tensor(x, swapped, group=group)
    dist.broadcast(x, 1, group)
    dist.scatter(y := x * 0, parts if rank == 1 else None, 1, group)
    dist.gather(x + y, parts if rank == 0 else None, 0, group)
    return torch.cat([x, y, swapped, *parts])


def operators(graph):
    return [str(node.target) for node in graph.graph.nodes if "c10d" in str(node.target)]


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error)


def check_make_fx(rank, size):
    def observe(group):
        graph = make_fx(lambda x: every_call(x, group))(torch.ones(2))
        return operators(graph)

    assert len(as_with_gloo(observe)) == 8


def check_traces_run_again(rank, size):
    def observe(group, trace):
        def double_sum(x):
            dist.all_reduce(x := x * 2, group=group)
            return x

        traced = trace(double_sum)
        x = torch.full((2,), 3.0)
        result = traced(x)
        dist.barrier(group)
        return result.tolist()

    for options in ({}, {"pre_dispatch": True}, {"tracing_mode": "fake"}):
        trace = lambda f, options=options: make_fx(f, **options)(torch.ones(2))  # noqa: E731
        found = as_with_gloo(lambda g, trace=trace: outcome(lambda: observe(g, trace)))
        assert found == [6.0 * size] * 2 or (options and isinstance(found, type)), found
    with warnings.catch_warnings(action="ignore"):
        trace = lambda f: torch.jit.trace(f, torch.ones(2), check_trace=False)  # noqa: E731
        found = as_with_gloo(lambda g: outcome(lambda: observe(g, trace)))
    assert found == [6.0 * size] * 2 or isinstance(found, type), found


def check_operators_reach_the_group(rank, size):
    op, x = torch.classes.c10d.ReduceOp(), torch.ones(3)
    for group in (dist.group.WORLD, gloo_group()):
        _, work = torch.ops.c10d.allreduce_([x], group.boxed(), op, None)
        dist.Work.unbox(work).wait()
    assert x.tolist() == [size * size] * 3


def check_comm_debug_mode(rank, size):
    def observe(group):
        with CommDebugMode() as mode:
            result = every_call(torch.ones(2), group)
        return dict(mode.get_comm_counts()), result.tolist()

    assert sum(as_with_gloo(observe)[0].values()) == 8


def check_profiler(rank, size):
    def observe(group):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            result = every_call(torch.ones(2), group)
            dist.barrier(group)
            sent = dist.isend(torch.tensor([rank]), (rank + 1) % size, group)
            sender = dist.recv(x := torch.tensor([-1]), group=group)
            sent.wait()
        names = [event.name for event in profile.events()]
        assert f"{group.name()}:broadcast" in names
        return sorted(n for n in names if n.startswith("c10d::")), result.tolist(), sender, x.item()

    assert len(as_with_gloo(observe)[0]) == 11


def check_the_profilers_events_last_as_long_as_the_calls(rank, size):
    def observe(group):
        with torch.profiler.profile(record_shapes=True) as profile:
            if rank:
                dist.barrier(helper)
            work = dist.all_gather_single(torch.ones(size, 3), torch.ones(1, 3), group, True)
            if not rank:
                with torch.profiler.record_function("meanwhile"):
                    dist.barrier(helper)
            work.wait()
        events = {event.name: event for event in profile.events()}
        event = events[f"{group.name()}:all_gather"]
        assert rank or event.time_range.end > events["meanwhile"].time_range.start
        return event.is_async, event.input_shapes

    helper = dist.new_group()
    assert as_with_gloo(observe) == (True, [[1, 3]])


def check_meta_and_fake_tensors(rank, size):
    def observe(group):
        with FakeTensorMode():
            fake = outcome(lambda: every_call(torch.ones(2), group).shape)
        return fake, outcome(lambda: every_call(torch.ones(2, device="meta"), group).shape)

    assert as_with_gloo(observe) == ((4 + 4 * size,),) * 2


def check_compiled_broadcast_and_messages(rank, size):
    def observe(group):
        @torch.compile(backend="aot_eager")
        def step(x):
            dist.broadcast(x := x + 1, 1, group)
            if rank == 0:
                dist.send(x * 2, 1, group)
            elif rank == 1:
                dist.recv(x, 0, group)
            dist.all_reduce(x, group=group, async_op=True).wait()
            dist.barrier(group)
            return x + 1

        torch.compiler.reset()
        results = [step(torch.full((2,), rank + turn + 0.0)).tolist() for turn in range(2)]
        seen = [ref().co_filename for ref in convert_frame.input_codes.seen if ref()]
        assert seen and not (ours := {n for n in seen if n.startswith(roundel.__path__[0])}), ours
        return results

    as_with_gloo(observe)


def check_compiled_ddp_with_a_buffer(rank, size):
    def build(group):
        torch.compiler.reset()
        model = nn.Sequential(nn.BatchNorm1d(7), layers())
        return torch.compile(
            DistributedDataParallel(model, process_group=group), backend="aot_eager"
        )

    compare(build, rank)


def check_built_in_hooks(rank, size):
    for hook in (dist.BuiltinCommHookType.FP16_COMPRESS, dist.BuiltinCommHookType.ALLREDUCE):

        def build(group, hook=hook):
            model = DistributedDataParallel(layers(), process_group=group)
            model._register_builtin_comm_hook(hook)
            return model

        compare(build, rank, rtol=0, atol=1e-3)


def check_a_half_future_is_pending_and_then_fails(rank, size):
    group = dist.new_group()
    x = torch.ones(3 + (rank == 0), dtype=torch.half)
    if rank:
        dist.barrier()
    future = dist.all_reduce(x, group=group, async_op=True).get_future()
    if not rank:
        assert not future.done()
        dist.barrier()
    with pytest.raises(RuntimeError, match="MismatchError"):
        future.wait()


def check_sharded_tensor_gather(rank, size):
    spec = sharding_spec.ChunkShardingSpec(0, [f"rank:{each}/cpu" for each in range(size)])
    whole = torch.zeros(2 * size, 3) if rank == 0 else None
    sharded_tensor.full(spec, (2 * size, 3), rank + 1.0).gather(0, whole)
    assert rank or whole[::2, 0].tolist() == list(range(1, size + 1))
    on_one_rank = sharded_tensor.ones(sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu"]), (2, 3))
    assert on_one_rank.device.type == "cpu"


def check_monitored_barrier(rank, size):
    group = dist.new_group()
    dist.monitored_barrier()
    dist.monitored_barrier(group, timedelta(seconds=10), wait_all_ranks=True)
    if rank != 1:
        began = time.monotonic()
        with pytest.raises(RuntimeError, match="rank 1"):
            dist.monitored_barrier(group, timedelta(seconds=0.3))
        assert time.monotonic() - began < 10
    dist.barrier()


def check_what_frameworks_ask_a_group(rank, size):
    def observe(group):
        backend = group._get_backend(torch.device("cpu"))
        backend._set_sequence_number_for_group()  # as `split_group` does beside an accelerator
        before = group._get_sequence_number_for_group()
        dist.all_reduce(torch.ones(1), group=group)
        return group._get_sequence_number_for_group() - before, backend.options._timeout

    assert as_with_gloo(observe) == (1, timedelta(seconds=15))


def check_a_framework_raises_the_time_limit(rank, size):
    group = dist.new_group(timeout=timedelta(seconds=5))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=50), group)
    assert group.options._timeout == timedelta(seconds=50)


def check_a_sparse_sum_under_a_dispatch_mode(rank, size):
    def observe(group):
        x = torch.tensor([0.0, rank + 1]).to_sparse()
        with CommDebugMode():
            dist.all_reduce(x, group=group)
        return x.to_dense().tolist()

    assert as_with_gloo(observe) == [0, size * (size + 1) / 2]


def check_the_profiler_starts_no_time_limit(rank, size):
    group, x = dist.new_group(), torch.tensor([rank])
    if rank == 1:
        group.set_timeout(timedelta(seconds=0.1))
        with torch.profiler.profile():
            work = dist.irecv(x, 0, group)
        time.sleep(0.5)
        group.set_timeout(timedelta(seconds=15))
    dist.barrier()
    if rank == 0:
        dist.send(x, 1, group)
    elif rank == 1:
        assert work.wait() and x.item() == 0


def check_gloo_beside_our_kernels(rank, size):
    """Gloo's thread frees a dropped tensor under its lock, for which it needs the GIL."""
    dist.group.WORLD.boxed()
    group = gloo_group()
    for _ in range(100):
        dist.all_reduce(torch.ones(2), group=group)
        dist.barrier(group)
    dist.all_reduce(x := torch.ones(1), group=group)
    assert x.item() == size


def check_split_group(rank, size):
    """Gloo gets only parts of one rank. Under PyTorch 2.13 it often hangs as others connect."""

    def observe(group, ranks):
        part = group.split_group(ranks)
        part.allreduce(x := torch.tensor([rank + 1])).wait()
        dist.barrier()
        return part.rank(), part.size(), x.item()

    as_with_gloo(lambda group: observe(group, [rank]))
    own = [0] if rank == 0 else list(range(1, size))
    assert observe(dist.group.WORLD, own) == (own.index(rank), len(own), sum(own) + len(own))
    # Gloo sorts the ranks until PyTorch 2.14.
    backwards = dist.group.WORLD.split_group(list(range(size))[::-1])
    assert backwards.rank() == (rank if torch.__version__ < "2.14" else size - 1 - rank)
    assert (dist.group.WORLD.split_group([1]) is None) == (rank != 1)
    with pytest.raises(ValueError, match="not a choice"):
        dist.group.WORLD.split_group([0, size])


def check_devices_are_honoured(rank, size):
    cpu, cuda = torch.device("cpu"), torch.device("cuda")
    for backend, serves_cpu, serves_cuda in [
        ("cpu:roundel", True, None),
        ("cpu:roundel,cuda:gloo", True, False),
        ("cuda:gloo,cpu:roundel", True, False),
        ("cuda:roundel,cpu:gloo", False, True),
    ]:
        group = dist.new_group(backend=backend)
        assert dist.get_backend(group) == dist.get_backend_config(group) == backend
        dist.all_reduce(x := torch.ones(2), group=group)
        with CommDebugMode():
            dist.all_reduce(x, group=group)
        assert x.tolist() == [size * size] * 2
        assert group._group.upcoming == 2 * serves_cpu
        assert (group._get_backend(cpu) is group) == serves_cpu
        if serves_cuda is None:
            assert group._device_types == [cpu]
            with pytest.raises(RuntimeError, match="no backend for cuda"):
                group._get_backend(cuda)
        else:
            assert isinstance(group._get_backend(cuda), dist.ProcessGroupGloo) != serves_cuda
        dist.barrier(group)
        dist.barrier()
        dist.destroy_process_group(group)


def check_a_call_inside_a_transform(rank, size):
    def mean(x):
        dist.all_reduce(count := torch.tensor(4.0))
        return x.sum() / count

    assert torch.func.grad(mean)(torch.ones(2)).tolist() == pytest.approx([0.25 / size] * 2)
    assert torch.func.functionalize(mean)(torch.ones(4)).item() == pytest.approx(1 / size)
