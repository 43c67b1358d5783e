"""Time the four main collectives through `torch.distributed`, under Roundel and under Gloo.

    roundel run -n 2 benchmarks/torch_gloo.py

It prints a table in Markdown, for docs/pytorch.md. The two backends take turns in one run, on the
same tensors. The input is rewritten before each call, outside the timing, and the last result of
every batch is checked.
"""

import argparse
import os
from functools import partial
from statistics import median
from time import perf_counter

import torch
import torch.distributed as dist

import roundel
import roundel.torch
from roundel.cli.quantities import parse_sizes
from roundel.host.identity import describe as hardware
from roundel.measure.timing import slowest, turns
from roundel.measure.units import format_seconds, format_size

BATCH_SECONDS = 0.02
COLLECTIVES = ("all_reduce", "all_gather_single", "reduce_scatter_single", "all_to_all_single")


def target(nbytes):
    return 15 if nbytes <= 32 * 1024 else 5 if nbytes <= 1024**2 else 2


class Cell:
    """One collective with blocks of `nbytes`."""

    def __init__(self, comm, name, nbytes):
        def block(source, dest=0):
            return torch.arange(max(nbytes // 4, 1)).remainder(251).float() + 7 * source + dest

        ranks, rank = range(comm.size), comm.rank
        if name in ("all_reduce", "all_gather_single"):
            self.source, arriving = block(rank), [block(r) for r in ranks]
        else:
            self.source = torch.cat([block(rank, r) for r in ranks])
            arriving = [block(r, rank) for r in ranks]
        self.expected = sum(arriving) if "reduce" in name else torch.cat(arriving)
        self.x = self.source.clone()
        self.out = self.x if name == "all_reduce" else torch.empty_like(self.expected)
        operands = (self.x,) if name == "all_reduce" else (self.out, self.x)
        self.call = partial(getattr(dist, name), *operands)
        self.comm, self.name = comm, name

    def batch(self, group, calls):
        """The slowest rank's seconds per call."""
        self.out.zero_()
        self.comm.barrier()
        took = 0
        for _ in range(calls):
            self.x.copy_(self.source)
            start = perf_counter()
            self.call(group=group)
            took += perf_counter() - start
        self.comm.barrier()
        if not torch.equal(self.out, self.expected):
            raise AssertionError(f"{self.name} gave a wrong result under {group.name()}")
        return slowest(self.comm, took / calls)[0]

    def race(self, groups, seconds):
        """The median batch's seconds per call, for each backend."""
        calls, batches = {}, {name: [] for name in groups}
        for name, group in groups.items():
            self.batch(group, 2)
            calls[name] = max(2, round(BATCH_SECONDS / self.batch(group, 4)))
        for name in turns(self.comm, list(groups), seconds):
            batches[name].append(self.batch(groups[name], calls[name]))
        return {name: median(times) for name, times in batches.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=parse_sizes, default="8,1k,32k,1M,16M", help="of a block")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each row")
    args = parser.parse_args()

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("roundel")
    comm, groups = roundel.world(), {n: dist.new_group(backend=n) for n in ("roundel", "gloo")}
    say = print if comm.rank == 0 else lambda _: None
    say(f"{hardware()}. PyTorch {torch.__version__}, {comm.size} ranks, float32.\n")
    say("| Call | Block | Roundel | Gloo | Speed-up |\n|---|---:|---:|---:|---:|")
    for name in COLLECTIVES:
        for nbytes in args.sizes:
            times = Cell(comm, name, nbytes).race(groups, args.seconds)
            ratio = times["gloo"] / times["roundel"]
            remark = f" (short of {target(nbytes)}x)" if ratio < target(nbytes) else ""
            row = f"`{name}`", format_size(nbytes), *map(format_seconds, times.values())
            say(f"| {' | '.join(row)} | {ratio:.1f}x{remark} |")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
