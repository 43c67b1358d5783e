"""Time the four main collectives through `torch.distributed`, under Roundel and under Gloo.

    roundel run -n 2 benchmarks/torch_gloo.py
    sudo python scripts/on_two_hosts.py --ranks 2 2 --torchrun benchmarks/torch_gloo.py

It prints a table in Markdown. The two backends take turns in one run, on the
same tensors. The input is rewritten before each call, outside the timing, and the last result of
every batch is checked.

"Own time" is what a call costs in Roundel's backend alone: the process group's method, called
directly with prepared options on a group of one rank, and the `wait` of its work. It leaves out
PyTorch's Python wrapper and any peer, and includes the copy of the block from input to output.
"""

import argparse
import os
from functools import partial
from statistics import median
from time import perf_counter
from timeit import Timer

import figures
import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

import roundel
import roundel.torch
from roundel.cli.quantities import parse_sizes
from roundel.measure.timing import slowest, turns
from roundel.measure.units import format_seconds, format_size

BATCH_SECONDS = 0.02
COLLECTIVES = ("all_reduce", "all_gather_single", "reduce_scatter_single", "all_to_all_single")


def own_seconds(group, name, nbytes):
    """Seconds per call of the method of a group of one rank, with no wrapper and no peer."""
    source = torch.arange(max(nbytes // 4, 1)).float() + 1
    x, out = source.clone(), torch.zeros_like(source)
    method, operands, options = {
        "all_reduce": ("allreduce", ([x],), c10d.AllreduceOptions()),
        "all_gather_single": (name, (out, x), c10d.AllgatherOptions()),
        "reduce_scatter_single": (name, (out, x), c10d.ReduceScatterOptions()),
        "all_to_all_single": (name, (out, x, [], []), c10d.AllToAllOptions()),
    }[name]
    options.asyncOp = False
    timer = Timer(
        "work = call(*arguments)\nif work is not None: work.wait()",
        globals={"call": getattr(group, method), "arguments": (*operands, options)},
    )
    timer.timeit(2)
    calls = max(2, round(BATCH_SECONDS / 4 / (timer.timeit(10) / 10)))
    seconds = median(timer.repeat(9, calls)) / calls
    if not torch.equal(x if name == "all_reduce" else out, source):
        raise AssertionError(f"{name} gave a wrong result on one rank")
    return seconds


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
    figures.add_option(parser)
    args = parser.parse_args()

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("roundel")
    # Under torchrun on several machines there is no `roundel.world()`.
    comm = roundel.Communicator(dist.new_group()._group)
    groups = {name: dist.new_group(backend=name) for name in ("roundel", "gloo")}
    alone = dist.new_group([0], backend="roundel")
    apart = int(os.environ.get("LOCAL_WORLD_SIZE", comm.size)) < comm.size
    group, rows, found = "torch-hosts" if apart else "torch", [], []
    for name in COLLECTIVES:
        for nbytes in args.sizes:
            times = Cell(comm, name, nbytes).race(groups, args.seconds)
            ratio = times["gloo"] / times["roundel"]
            own = format_seconds(own_seconds(alone, name, nbytes)) if comm.rank == 0 else ""
            comm.barrier()
            row = f"`{name}`", format_size(nbytes), *map(format_seconds, times.values())
            rows.append([*row, figures.marked(ratio), own])
            found.append(figures.Figure(group, name, nbytes, "Gloo", *times.values()))
    if comm.rank == 0:
        text = figures.table(["Call", "Block", "Roundel", "Gloo", "Speed-up", "Own time"], rows)
        figures.report(args.json, text, found, [f"PyTorch {torch.__version__}"])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
