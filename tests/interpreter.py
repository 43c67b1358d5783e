"""Runs flat schedules on real numbers, in any order that an engine may choose.

It shares nothing with the checker or the optimiser, so tests can hold both against it.
"""

import itertools
import random
from array import array
from collections import namedtuple
from functools import reduce

from roundel.schedule import ONE, Kind, flatten

PRIME = 2**61 - 1

Tables = namedtuple("Tables", "ranks inputs outputs slots scratch spans steps edges")
FlatStep = namedtuple("FlatStep", "kind peer ordinal fused left right target")


class Wrong(Exception):
    """The run hung, misused memory, or gave a wrong result."""


def require(condition, what):
    if not condition:
        raise Wrong(what)


def number(rng):
    """The map x -> a * x + b, and a fingerprint of how it was computed, as a float's bits are."""
    return rng.randrange(1, PRIME), rng.randrange(PRIME), rng.randrange(PRIME)


def compose(f, g):
    """Associative but not commutative."""
    return f[0] * g[0] % PRIME, (f[1] * g[0] + g[1]) % PRIME, hash((f[2], g[2]))


def add(f, g):
    return (f[0] + g[0]) % PRIME, (f[1] + g[1]) % PRIME, hash((f[2], g[2]))


def unpack(flat):
    words = iter(array("q", flat))
    counts = list(itertools.islice(words, 8))
    tables = [
        [tuple(itertools.islice(words, columns)) for _ in range(rows)]
        for rows, columns in zip(counts[4:], (5, 3, 10, 2), strict=True)
    ]
    assert next(words, None) is None
    return Tables(*counts[:4], *tables)


class Rank:
    """One rank's memory and steps. `inputs` and `outputs` are lists of blocks of numbers."""

    def __init__(self, schedule, inputs, outputs, op, rng):
        self.op = op
        tables = unpack(flatten(schedule))
        # Each block is a list of addresses, with None for rows of scratch that get no memory.
        self.blocks = [
            [(side, index, row) for row in range(len(block))]
            for side, blocks in enumerate((inputs, outputs))
            for index, block in enumerate(blocks)
        ]
        self.memory = {}
        if schedule.shift is not None:
            for index in range(len(inputs)):
                if 0 <= index + schedule.shift < len(outputs):
                    self.blocks[index] = self.blocks[len(inputs) + index + schedule.shift]
        self.output = self.blocks[len(inputs) :]
        for addresses, block in reversed(list(zip(self.blocks, inputs + outputs, strict=True))):
            self.memory.update(zip(addresses, block, strict=True))
        self.input = {at: value for at, value in self.memory.items() if at[0] == 0}
        self._place_scratch(tables, rng)

        self.steps = [
            FlatStep(*row[:4], *(self._rows(tables, *row[at : at + 2]) for at in (4, 6, 8)))
            for row in tables.steps
        ]
        self.waits = {index: set() for index in range(len(self.steps))}
        for earlier, later in tables.edges:
            self.waits[later].add(earlier)

    def _place_scratch(self, tables, rng):
        used = 0
        for slot, starts, model, start, stop in tables.scratch:
            require(0 <= model < tables.inputs + tables.outputs and slot >= 0, "bad scratch")
            rows = len(self.blocks[model])
            first, last = rows * start // ONE, rows * stop // ONE
            used = 0 if starts else used
            addresses = [(2, slot, used + row) for row in range(last - first)]
            used += len(addresses)
            self.memory.update((at, number(rng)) for at in addresses)
            self.blocks.append([None] * first + addresses + [None] * (rows - last))

    def _rows(self, tables, first, count):
        rows = []
        for block, start, stop in tables.spans[first : first + count]:
            require(0 <= block < len(self.blocks), "no such block")
            addresses = self.blocks[block]
            rows += addresses[len(addresses) * start // ONE : len(addresses) * stop // ONE]
        require(None not in rows, "outside the scratch")
        return rows

    def ready(self):
        return [index for index, waits in self.waits.items() if not waits]

    def finish(self, index):
        del self.waits[index]
        for waits in self.waits.values():
            waits.discard(index)

    def read(self, addresses):
        return [self.memory[at] for at in addresses]

    def compute(self, index, rng, incoming=None):
        """Run a local step row by row, from either end, so that overlap shows."""
        step, incoming = self.steps[index], incoming or {}
        operands = [step.left, step.right] if step.kind == Kind.REDUCE else [step.left]
        require(all(len(rows) == len(step.target) for rows in operands), "unequal operands")
        for row in range(len(step.target))[:: rng.choice((1, -1))]:
            values = [incoming.get(rows[row], self.memory[rows[row]]) for rows in operands]
            self.memory[step.target[row]] = reduce(self.op, values)
        self.finish(index)

    def receive(self, index, values, rng):
        step = self.steps[index]
        require(len(values) == len(step.target), "a message of another length")
        incoming = dict(zip(step.target, values, strict=True))
        as_one = self.waits.get(step.fused) == {index} and rng.random() < 0.7
        self.finish(index)
        if as_one:
            require(self.steps[step.fused].kind in (Kind.COPY, Kind.REDUCE), "fused with a message")
            self.compute(step.fused, rng, incoming)
        else:
            self.memory.update(incoming)


def run(ranks, rng, *, buffered, absent=None):
    """Run until no step can. The rank `absent` never starts."""
    mail = {}
    pick = rng.choice((rng.choice, rng.choice, max))  # `max` runs the latest step that it can
    while True:
        ready = [
            (index, me, rank.steps[index])
            for me, rank in enumerate(ranks)
            for index in rank.ready()
            if me != absent
        ]
        posted = {(s.peer, me, s.ordinal): i for i, me, s in ready if s.kind == Kind.RECV}
        possible = [
            (index, me, step)
            for index, me, step in ready
            if (step.kind != Kind.SEND or buffered or (me, step.peer, step.ordinal) in posted)
            and (step.kind != Kind.RECV or (step.peer, me, step.ordinal) in mail)
        ]
        if not possible:
            return mail
        index, me, step = pick(possible)
        if step.kind == Kind.SEND:
            key, values = (me, step.peer, step.ordinal), ranks[me].read(step.left)
            ranks[me].finish(index)
            if buffered:
                require(mail.setdefault(key, values) is values, "one message sent twice")
            else:
                ranks[step.peer].receive(posted[key], values, rng)
        elif step.kind == Kind.RECV:
            ranks[me].receive(index, mail.pop((step.peer, me, step.ordinal)), rng)
        else:
            ranks[me].compute(index, rng)


def trial(algorithm, schedules, seed):
    """Run one schedule of each rank with random lengths and data. Raises `Wrong` if it fails."""
    rng = random.Random(seed)
    definition, setting = algorithm.definition, schedules[0].setting
    op = add if algorithm.commutative else compose
    lengths = _draw_lengths(schedules, rng)
    data = [
        [
            [[number(rng) for _ in range(lengths[side.label(i)])] for i in _held(side)]
            for side in schedule.sides
        ]
        for schedule in schedules
    ]

    def start():
        return [Rank(one, *sides, op, rng) for one, sides in zip(schedules, data, strict=True)]

    ranks = start()
    mail = run(ranks, rng, buffered=seed % 2)
    require(not mail and not any(rank.waits for rank in ranks), "a hang or a stray message")
    bits = {}
    for me, rank in enumerate(ranks):
        require(rank.input.items() <= rank.memory.items(), "the input changed")
        for block, addresses in enumerate(rank.output):
            sources, index = definition.delivers(setting, me, block)
            blocks = [data[source][definition.one_buffer][index] for source in sources]
            wanted = [reduce(op, rows)[:2] for rows in zip(*blocks, strict=True)]
            got = rank.read(addresses)
            require([value[:2] for value in got] == wanted, "a wrong result")
            require(bits.setdefault((*sources, index), got) == got, "ranks differ in their bits")

    for late in range(setting.size if definition.name == "barrier" else 0):
        ranks = start()
        run(ranks, rng, buffered=True, absent=late)
        others = [rank for rank in setting.partners(late) if rank != late]
        require(all(ranks[rank].waits for rank in others), "a rank left the barrier early")


def _held(side):
    return range(side.blocks if side.held else 0)


def _draw_lengths(schedules, rng):
    """Rows for each label. Blocks that share memory in place get one length."""
    labels = {side.label(i) for one in schedules for side in one.sides for i in _held(side)}
    lengths = {label: rng.choice((0, 1, 3, 7, 11, 13, 17, 23)) for label in sorted(labels)}
    for schedule in schedules:
        inputs, outputs = schedule.sides
        for index in _held(inputs) if schedule.shift is not None else ():
            if index + schedule.shift in _held(outputs):
                lengths[inputs.label(index)] = lengths[outputs.label(index + schedule.shift)]
    return lengths
