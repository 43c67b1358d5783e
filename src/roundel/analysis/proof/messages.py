"""Pair sends with receives, and prove that the ranks can't deadlock.

With no buffering a send and its receive finish together, so a message is one node in a graph
of who waits for whom. The ranks can deadlock just when that graph has a cycle.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from ...schedule.steps import RECV, SEND
from .cells import Program
from .faults import Fault, Location, name_ranks

Programs = Sequence[Sequence[Program]]
"""Each rank's forms."""

Order = list[tuple[Program, int]]
"""Steps, each after all that it waits for, and a receive after its send."""


class Messages(NamedTuple):
    numbers: dict[Program, list[int]]
    """The message of each step, or -1 for a local step."""
    senders: list[Location]


def match(programs: Programs) -> Messages:
    """Number the messages. Each needs one send and one receive, in every form of both ranks."""
    sends: dict[tuple[int, int, int], Location] = {}
    receives: dict[tuple[int, int, int], Location] = {}
    known: dict[tuple[int, int, int], int] = {}
    numbers = {}
    for own in programs:
        sent, received = ends = _ends(own[0])
        sends.update((key, (own[0].schedule, index)) for key, index in sent.items())
        receives.update((key, (own[0].schedule, index)) for key, index in received.items())
        for program in own:
            if program is not own[0]:
                ends = _ends(program)
                if (ends[0].keys(), ends[1].keys()) != (sent.keys(), received.keys()):
                    raise program.fault("has other messages than with separate arrays")
            numbers[program] = mine = [-1] * len(program.operands)
            for end in ends:
                for key, index in end.items():
                    mine[index] = known.setdefault(key, len(known))

    for key in known:
        source, dest, ordinal = key
        if key not in receives:
            what = f"rank {dest} has no receive for message {ordinal + 1} from rank {source}"
            raise Fault(what, sends[key])
        if key not in sends:
            what = f"rank {source} has no send for message {ordinal + 1} to rank {dest}"
            raise Fault(what, receives[key])
    return Messages(numbers, [sends[key] for key in known])


def _ends(program: Program) -> tuple[dict[tuple[int, int, int], int], ...]:
    """A rank's sends and its receives, by source, destination and ordinal."""
    sent: dict[tuple[int, int, int], int] = {}
    received: dict[tuple[int, int, int], int] = {}
    rank = program.schedule.rank
    for index, step in enumerate(program.schedule.steps):
        if step.kind is SEND:
            first = sent.setdefault((rank, step.peer, step.ordinal), index)
        elif step.kind is RECV:
            first = received.setdefault((step.peer, rank, step.ordinal), index)
        else:
            continue
        if first != index:
            raise program.fault("has two steps for one message", first, index)
    return sent, received


def order_steps(programs: Programs, messages: Messages) -> Order:
    """An order for the steps of all forms. Raises a `Fault` if any mix of forms can deadlock.

    One graph with the waits of every form stands for all the mixes at once.
    """
    graph = _Graph(programs, messages)
    if not graph.cycle:
        return graph.order
    plain = _Graph([own[:1] for own in programs], messages)
    if plain.cycle:
        raise _deadlock(plain.cycle)
    _rule_out(graph.cycle, programs, messages)
    # The messages are known once the first forms have run, so the rest may run alone.
    others = [program for own in programs for program in own[1:]]
    return plain.order + [(p, index) for p in others for index in range(len(p.operands))]


def _rule_out(cycle: Order, programs: Programs, messages: Messages) -> None:
    """A cycle through two forms of one rank is no deadlock, so try that rank's forms in turn."""
    forms: dict[int, Program] = {}
    for program, _ in cycle:
        rank = program.schedule.rank
        if forms.setdefault(rank, program) is not program:
            break
    else:
        raise _deadlock(cycle)
    for program in programs[rank]:
        fewer = [*programs[:rank], [program], *programs[rank + 1 :]]
        if remaining := _Graph(fewer, messages).cycle:
            _rule_out(remaining, fewer, messages)


def _deadlock(cycle: Order) -> Fault:
    ranks = name_ranks({program.schedule.rank for program, _ in cycle})
    return Fault(
        f"{ranks} can deadlock: each of these steps waits for the next, and the last for the "
        "first (any send may wait for its receive)",
        *((program.schedule, index) for program, index in cycle),
    )


class _Graph:
    """Sorts steps by their waits. What can't be sorted holds a cycle."""

    def __init__(self, programs: Programs, messages: Messages) -> None:
        self._steps: list[Order] = [[] for _ in messages.senders]
        self._nodes: dict[Program, list[int]] = {}
        receives: list[tuple[int, tuple[Program, int]]] = []
        for program in chain.from_iterable(programs):
            self._nodes[program] = nodes = messages.numbers[program].copy()
            for index, step in enumerate(program.schedule.steps):
                if step.kind is RECV:
                    receives.append((nodes[index], (program, index)))
                elif step.kind is SEND:
                    self._steps[nodes[index]].append((program, index))
                else:
                    nodes[index] = len(self._steps)
                    self._steps.append([(program, index)])
        for node, receive in receives:  # after their sends
            self._steps[node].append(receive)
        self._sort()

    def _sort(self) -> None:
        self._waits = waits = [0] * len(self._steps)
        waiters: list[list[int]] = [[] for _ in waits]
        for program, nodes in self._nodes.items():
            for node, step in zip(nodes, program.schedule.steps, strict=True):
                for other in step.after:
                    waits[node] += 1
                    waiters[nodes[other]].append(node)

        ready = [node for node, count in enumerate(waits) if not count]
        for node in ready:
            for waiter in waiters[node]:
                waits[waiter] -= 1
                if not waits[waiter]:
                    ready.append(waiter)
        self.order = [step for node in ready for step in self._steps[node]]
        self.cycle = self._find_cycle() if len(ready) < len(waits) else []

    def _find_cycle(self) -> Order:
        node = next(node for node, count in enumerate(self._waits) if count)
        path: Order = []
        seen: dict[int, int] = {}
        while node not in seen:
            seen[node] = len(path)
            program, index, other = next(
                (program, index, other)
                for program, index in self._steps[node]
                for other in program.schedule.steps[index].after
                if self._waits[self._nodes[program][other]]
            )
            path += [(program, index), (program, other)]
            node = self._nodes[program][other]
        return list(dict.fromkeys(path[seen[node] :]))


def check_barrier(programs: Sequence[Program], order: Order, messages: Messages) -> None:
    """No rank may finish until it has heard of all its partners' arrival, through any chain.

    Only receives bring news, because a send may finish before its peer has arrived.
    """
    heard = {program: [0] * len(program.operands) for program in programs}
    carried = [0] * len(messages.senders)
    for program, index in order:
        step = program.schedule.steps[index]
        ranks = 1 << program.schedule.rank
        for other in step.after:
            ranks |= heard[program][other]
        if step.kind is SEND:
            carried[messages.numbers[program][index]] = ranks
        elif step.kind is RECV:
            ranks |= carried[messages.numbers[program][index]]
        heard[program][index] = ranks

    for program, news in heard.items():
        schedule = program.schedule
        ranks = 1 << schedule.rank
        for more in news:
            ranks |= more
        if late := [r for r in schedule.setting.partners(schedule.rank) if not ranks >> r & 1]:
            last = range(len(news))[-1:]
            raise program.fault(f"can leave the barrier without {name_ranks(late)} in it", *last)
