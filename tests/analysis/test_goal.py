"""GOAL text, read back by its grammar and played by LogGP's rules."""

import re
from functools import cache

import pytest

from roundel import Machine, catalog, simulate
from roundel.analysis.views.goal import goal
from roundel.schedule import Setting

MACHINE = Machine(latency=1e-6, bandwidth=1e9, reduce_rate=2e9)
LABEL = "[A-Za-z][A-Za-z0-9_]*"


def read(text):
    """Each operation by rank and label: its words, and the labels that it requires."""
    head, *blocks = text.split("\n\n")
    assert head == f"num_ranks {len(blocks)}"
    operations = {}
    for rank, block in enumerate(blocks):
        first, *lines, last = block.strip().split("\n")
        assert (first, last) == (f"rank {rank} {{", "}")
        for line in lines:
            if match := re.fullmatch(f"({LABEL}) requires ({LABEL})", line):
                assert (rank, match[2]) in operations
                operations[rank, match[1]][1].append(match[2])
            else:
                form = r"send \d+b to \d+ tag \d+|recv \d+b from \d+ tag \d+|calc \d+"
                label, words = re.fullmatch(f"({LABEL}): ({form})", line).groups()
                assert (rank, label) not in operations
                operations[rank, label] = words.split(), []
    return operations


def exported(collective, name, size, nbytes):
    return read("".join(goal(catalog(collective)[name], Setting(size), nbytes, MACHINE)))


def messages(operations, kind):
    """The operations of one kind, by source, destination, tag and size."""
    found = {}
    for (rank, label), (words, _) in operations.items():
        if words[0] == kind:
            pair = (rank, int(words[3]))[:: 1 if kind == "send" else -1]
            key = *pair, words[5], words[1]
            assert key not in found
            found[key] = rank, label
    return found


@pytest.mark.parametrize("collective", ["alltoall", "allreduce", "bcast", "barrier"])
def test_each_send_has_one_receive_of_its_size(collective):
    for name, algorithm in catalog(collective).items():
        if not algorithm.unmet(Setting(6)):
            operations = exported(collective, name, 6, 1001)
            sends = messages(operations, "send")
            assert sends.keys() == messages(operations, "recv").keys()
            assert len(sends) == simulate(algorithm, 6, 1001, MACHINE).messages
            assert "0b" not in {size for *_, size in sends}


@pytest.mark.parametrize(
    ("collective", "name", "nanoseconds"),
    [
        ("alltoall", "pairwise", 7 * (1000 + 800)),
        ("allreduce", "recursive_doubling", 3 * (1000 + 800 + 400)),
        ("allreduce", "ring", 14 * (1000 + 100) + 7 * 50),
    ],
)
def test_the_dependencies_give_the_textbook_time(collective, name, nanoseconds):
    operations = exported(collective, name, 8, 800)
    sends = messages(operations, "send")
    senders = {recv: sends[key] for key, recv in messages(operations, "recv").items()}

    @cache
    def end(rank, label):
        words, required = operations[rank, label]
        ready = max((end(rank, other) for other in required), default=0)
        if words[0] == "recv":
            return max(ready, end(*senders[rank, label]) + 1000)
        return ready + int(words[1].removesuffix("b"))

    assert max(end(*key) for key in operations) == nanoseconds
