"""Time whole steps of distilgpt2, under Roundel and under Gloo.

    roundel run -n 2 benchmarks/torch_steps.py

It needs the package `transformers`, and downloads the model. The backends take turns step by step
on copies of the model, and must end with the same weights and the same text.
"""

import argparse
import copy
import os
from statistics import median
from time import perf_counter

import figures
import torch
import torch.distributed as dist
import transformers
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import roundel
import roundel.torch
from roundel.measure.timing import slowest
from roundel.measure.units import format_seconds

TOKENS = 32


class RowParallel(nn.Module):
    """This rank's rows of a layer, whose input is this rank's columns."""

    def __init__(self, layer, group):
        super().__init__()
        self.weight = layer.weight.chunk(group.size())[group.rank()].clone()
        self.bias, self.group = layer.bias, group

    def forward(self, x):
        dist.all_reduce(y := x @ self.weight, group=self.group)
        return y + self.bias


def keep_columns(layer, group, parts=1):
    for name in ("weight", "bias"):
        each = getattr(layer, name).chunk(parts, -1)
        own = [part.chunk(group.size(), -1)[group.rank()] for part in each]
        setattr(layer, name, nn.Parameter(torch.cat(own, -1)))
    layer.nf //= group.size()


def decoding(model, group):
    """Two `all_reduce`s in each block, as in Megatron-LM."""
    with torch.no_grad():
        for block in model.transformer.h:
            keep_columns(block.attn.c_attn, group, parts=3)
            keep_columns(block.mlp.c_fc, group)
            block.attn.split_size //= group.size()
            block.attn.num_heads //= group.size()
            for part in (block.attn, block.mlp):
                part.c_proj = RowParallel(part.c_proj, group)
    token, cache = torch.tensor([[464]]), None
    while True:
        with torch.no_grad():
            output = model(token, past_key_values=cache, use_cache=True)
        token, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        yield token


def training(model, group):
    wrapped = DistributedDataParallel(model, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    random = torch.Generator().manual_seed(group.rank())
    while True:
        tokens = torch.randint(model.config.vocab_size, (1, TOKENS), generator=random)
        optimizer.zero_grad()
        wrapped(tokens, labels=tokens).loss.backward()
        optimizer.step()
        yield model.transformer.h[0].mlp.c_fc.weight


def race(comm, runs, steps):
    """The median step's seconds on the slowest rank, for each backend."""
    times, results = {name: [] for name in runs}, {}
    for step in range(-2, steps):  # DDP rebuilds its buckets in the second
        for name in sorted(runs, reverse=step % 2):
            comm.barrier()
            start = perf_counter()
            results[name] = next(runs[name])
            times[name].append(slowest(comm, perf_counter() - start)[0])
        torch.testing.assert_close(*results.values())
    return {name: median(each[2:]) for name, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--steps", type=int, default=5, help="of training; ten times as many tokens"
    )
    figures.add_option(parser)
    args = parser.parse_args()

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("roundel")
    comm, groups = roundel.world(), {n: dist.new_group(backend=n) for n in ("roundel", "gloo")}
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    rows, found = [], []
    for title, run, steps in [
        ("Tensor parallel, decoding 1 token", decoding, 10 * args.steps),
        (f"DDP, training on {TOKENS} tokens a rank", training, args.steps),
    ]:
        times = race(comm, {n: run(copy.deepcopy(model), g) for n, g in groups.items()}, steps)
        found.append(figures.Figure("steps", title, 0, "Gloo", *times.values()))
        rows.append([title, *map(format_seconds, times.values()), figures.marked(found[-1].ratio)])
    if comm.rank == 0:
        text = figures.table(["Step of distilgpt2", "Roundel", "Gloo", "Speed-up"], rows)
        software = f"PyTorch {torch.__version__}", f"Transformers {transformers.__version__}"
        figures.report(args.json, text, found, software)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
