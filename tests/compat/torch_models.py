"""Training gives the same weights as with Gloo."""

import torch
import torch.distributed as dist
from compat.torch_ranks import gloo_group
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

STEPS = 6


def layers():
    return nn.Sequential(nn.Linear(7, 48), nn.Tanh(), nn.Linear(48, 5))


def mesh_of(group):
    """Without a name, PyTorch's caches would take one backend's mesh for the other's."""
    return DeviceMesh.from_group(group, "cpu", mesh_dim_names=(group.name(),))


def weights(model):
    tensors = [tensor.detach() for tensor in model.parameters()]
    return [(t.full_tensor() if isinstance(t, DTensor) else t).clone() for t in tensors]


def trained(build, group, seed, batch):
    torch.manual_seed(0)
    model = build(group)
    before = weights(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    torch.manual_seed(seed)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        optimizer.step()
    assert not any(map(torch.equal, before, weights(model)))
    return weights(model)


def compare(build, seed, batch=lambda: torch.randn(6, 7), **tolerance):
    gloo, world = gloo_group(), dist.group.WORLD
    ours = trained(build, world, seed, batch)
    calls = world._group.upcoming
    assert calls > STEPS and gloo._get_sequence_number_for_group() == 0
    theirs = trained(build, gloo, seed, batch)
    assert world._group.upcoming == calls, "the second run must use Gloo alone"
    torch.testing.assert_close(ours, theirs, **tolerance)


def check_ddp(rank, size):
    for options in [
        {"bucket_cap_mb": 0.0001},
        {"find_unused_parameters": True, "gradient_as_bucket_view": True},
        {"static_graph": True},
    ]:
        compare(lambda g, o=options: DistributedDataParallel(layers(), process_group=g, **o), rank)


def check_ddp_with_hooks(rank, size):
    def with_half(group):
        model = DistributedDataParallel(layers(), process_group=group)
        model.register_comm_hook(group, default_hooks.fp16_compress_hook)
        return model

    def with_low_rank(group):
        model = DistributedDataParallel(layers(), process_group=group)
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        return model

    compare(with_half, rank, rtol=0, atol=1e-3)
    compare(with_low_rank, rank)


def check_ddp_with_sparse_gradients(rank, size):
    def build(group):
        model = nn.Sequential(nn.Embedding(20, 7, sparse=True), layers())
        return DistributedDataParallel(model, process_group=group)

    compare(build, rank, lambda: torch.randint(20, (6,)))


def check_fully_shard(rank, size):
    def build(group):
        model, mesh = layers(), mesh_of(group)
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=mesh)
        return model

    compare(build, rank)


def check_tensor_parallel(rank, size):
    def build(group):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        return parallelize_module(layers(), mesh_of(group), plan)

    compare(build, 1)


def check_mesh_of_two_dimensions(rank, size):
    mesh, whole = init_device_mesh("cpu", (size, 1)), torch.arange(35.0).reshape(7, 5)
    spread = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
    assert torch.equal(spread.redistribute(mesh, [Shard(1), Shard(0)]).full_tensor(), whole)


def check_compiled(rank, size):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(x):
        dist.all_reduce(x := x + 1)
        dist.all_gather_into_tensor(out := x.new_empty(size), x)
        return out

    assert step(torch.zeros(1)).tolist() == [size] * size
