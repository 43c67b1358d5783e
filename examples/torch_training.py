"""The time per step of a transformer block under Roundel's PyTorch backend and under Gloo.

    roundel run -n 4 examples/torch_training.py

The block is split over the ranks by tensor parallelism, to decode a token and to train, and then
copied to each rank to train with DDP. Both backends must end with the same output. The number of
ranks must divide the 12 heads.
"""

import argparse
import os
from statistics import median
from time import perf_counter

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import gelu, scaled_dot_product_attention

import roundel.torch  # noqa: F401

HEADS, HEAD_WIDTH = 12, 32
WIDTH = HEADS * HEAD_WIDTH
WARM_UP = 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        normed = self.norms[0](x)
        heads = [
            project(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        ]
        attended = scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(gelu(self.up(self.norms[1](x))))


def tensor_parallel(group):
    plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
    plan |= {name: RowwiseParallel() for name in ("mix", "down")}
    # Without a name, PyTorch's caches would take one backend's mesh for the other's.
    mesh = DeviceMesh.from_group(group, "cpu", mesh_dim_names=(group.name(),))
    return parallelize_module(Block(), mesh, plan)


def data_parallel(group):
    return nn.parallel.DistributedDataParallel(Block(), process_group=group)


def stepper(model, trains):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step(x):
        with torch.set_grad_enabled(trains):
            output = model(x)
        if trains:
            optimizer.zero_grad()
            output.square().mean().backward()
            optimizer.step()
        return output

    return step


def race(groups, build, trains, tokens, steps):
    """The median seconds per step of each backend. They take turns, on the same inputs."""
    runs = []
    for group in groups:
        torch.manual_seed(0)
        runs.append((stepper(build(group), trains), []))
    torch.manual_seed(dist.get_rank() if build is data_parallel else 0)
    for _ in range(WARM_UP + steps):
        x, outputs = torch.randn(1, tokens, WIDTH), []
        for step, times in runs:
            dist.barrier()
            start = perf_counter()
            outputs.append(step(x))
            times.append(perf_counter() - start)
    torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-4)
    return [median(times[WARM_UP:]) for _, times in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("roundel")
    if HEADS % dist.get_world_size():
        raise SystemExit(f"the number of ranks must divide {HEADS}")
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    say = print if dist.get_rank() == 0 else lambda _: None
    say(f"| Step on {dist.get_world_size()} ranks | Roundel | Gloo | Speed-up |")
    say("|---|---:|---:|---:|")
    for title, *case in [
        ("Tensor parallel, inference on 1 token", tensor_parallel, False, 1),
        ("Tensor parallel, training on 64 tokens", tensor_parallel, True, 64),
        ("DDP, training on 64 tokens a rank", data_parallel, True, 64),
    ]:
        ours, gloo = race(groups, *case, steps)
        say(f"| {title} | {ours * 1e3:.2f} ms | {gloo * 1e3:.2f} ms | {gloo / ours:.2f}x |")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
