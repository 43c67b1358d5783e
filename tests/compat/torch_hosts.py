"""The program that torchrun starts on each of two hosts. It imports nothing of Roundel's."""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def data(rank, count):
    return (torch.arange(count) % 251 + 7 * rank).float()


def results(group, count):
    rank, size = group.rank(), group.size()
    dist.all_reduce(total := data(rank, count), group=group, async_op=True).get_future().wait()
    dist.all_gather_single(whole := torch.empty(size * count), data(rank, count), group)
    dist.reduce_scatter_single(part := torch.empty(count), whole + rank, group=group)
    dist.all_to_all_single(swapped := torch.empty_like(whole), whole + rank, group=group)
    dist.broadcast(shared := data(rank, count), size - 1, group)
    sent = dist.isend(data(rank, count), (rank + 1) % size, group)
    dist.recv(got := torch.empty(count), (rank - 1) % size, group)
    sent.wait()
    return total, whole, part, swapped, shared, got


def weights(group):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(7, 3000), nn.Tanh(), nn.Linear(3000, 50))
    model = DistributedDataParallel(layers, process_group=group, bucket_cap_mb=0.05)
    before = [each.detach().clone() for each in model.parameters()]
    torch.manual_seed(group.rank())
    for _ in range(6):
        model.zero_grad()
        model(torch.randn(6, 7)).square().mean().backward()
        with torch.no_grad():
            for each in model.parameters():
                each -= 0.01 * each.grad
    assert not any(map(torch.equal, before, model.parameters()))
    return list(model.parameters())


def bytes_sent():
    """Less what TCP sent again, as it does when a busy machine reorders packets."""
    dist.barrier()
    with open("/proc/net/dev") as table:
        sent = int(next(line for line in table if "eth0:" in line).split()[9])
    with open("/proc/net/snmp") as table:
        names, counts = (line.split() for line in table if line.startswith("Tcp:"))
    dist.barrier()
    return sent - 1448 * int(counts[names.index("RetransSegs")])


def run_ahead_of_the_receiver():
    """With more than the sender has credit for, and nothing that goes the other way."""
    rank, last, count = dist.get_rank(), dist.get_world_size() - 1, 300_000
    if rank == 0:
        for work in [dist.isend(data(turn, count), last) for turn in range(20)]:
            work.wait()
    elif rank == last:
        time.sleep(0.2)
        for turn in range(20):
            dist.recv(got := torch.empty(count), 0)
            assert torch.equal(got, data(turn, count))


def compare_with_gloo():
    world, gloo = dist.group.WORLD, dist.new_group(backend="gloo")
    for count in (1, 5000, 1 << 20, 1_100_000):  # the last two fill a frame, and overflow it
        assert all(map(torch.equal, results(world, count), results(gloo, count)))
    run_ahead_of_the_receiver()
    torch.testing.assert_close(weights(world), weights(gloo))
    block, before = torch.ones(1 << 18), bytes_sent()
    dist.all_gather_single(torch.empty(world.size() << 18), block)
    say(world.rank(), "sent MiB:", round((bytes_sent() - before) / block.nbytes))


def lose(how):
    rank, last = dist.get_rank(), dist.get_world_size() - 1
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun's, once it sees the death
    dist.barrier()
    if rank == last:
        time.sleep(0.3)
        how()
    began = time.monotonic()
    try:
        dist.all_reduce(torch.ones(5))
    except dist.DistBackendError as error:
        say(rank, type(error).__name__, getattr(error, "rank", ""), time.monotonic() - began < 30)


def cut_the_link():
    os.system("ip address flush dev eth0")


if __name__ == "__main__":
    dist.init_process_group("roundel", timeout=timedelta(seconds=60))
    if sys.argv[1] == "kill":
        compare_with_gloo()
        lose(lambda: os.kill(os.getpid(), signal.SIGKILL))
    elif sys.argv[1] == "cut":
        dist.barrier()
        dist.group.WORLD.set_timeout(timedelta(seconds=3))
        lose(cut_the_link)
    else:
        dist.all_reduce(x := torch.ones(1))
        if dist.get_rank():  # rank 0 leaves while the others are busy
            time.sleep(1)
        say(dist.get_rank(), x.item())
    dist.destroy_process_group()
    if sys.argv[1] != "end":  # or torchrun's agents would wait for each other for minutes
        sys.exit(1)
