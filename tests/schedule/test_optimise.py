"""The optimiser: what it does to small schedules, and that it never changes a random one."""

import random

import pytest
from interpreter import Rank, compose, number, unpack

from roundel.algorithms.collectives import COLLECTIVES
from roundel.analysis.proof.cells import Grid, Program
from roundel.analysis.proof.hazards import check_hazards
from roundel.schedule import INPUT, ONE, OUTPUT, Builder, Kind, Setting, Side, flatten, optimise


def build(write, shift=None, blocks=(3, 3)):
    s = Builder(Setting(3), 0, (Side(blocks[0]), Side(blocks[1])))
    write(s)
    return optimise(s.schedule, shift)


def kinds(schedule):
    return [step.kind.name.lower() for step in schedule.steps]


def test_steps_wait_only_for_steps_that_touch_their_blocks():
    def write(s):
        s.recv(s.output[0], 1)
        s.recv(s.output[1], 1)
        s.send(s.output[0], 2)
        s.send(s.output[0:2], 2)
        s.recv(s.output[0].split(2)[1], 2)
        s.send(s.input[0], 1)

    steps = build(write).steps
    assert [step.after for step in steps] == [(), (), (0,), (0, 1), (2, 3), ()]
    assert [step.ordinal for step in steps] == [0, 1, 0, 1, 0, 0]


def test_a_fence_waits_for_all_before_it_with_few_edges():
    def write(s):
        s.recv(s.output[0], 1)
        s.send(s.output[0], 2)
        s.send(s.input[0], 2)
        s.fence()
        s.fence()
        s.recv(s.output[0], 1)
        s.send(s.output[0], 1)

    after = [step.after for step in build(write).steps]
    assert after == [(), (0,), (), (1, 2), (3,), (4,), (5,)]


def test_a_copy_of_the_input_is_bypassed_and_dropped():
    def write(s):
        s.copy(s.input[:2], s.output[:2])
        s.send(s.output[0], 1)
        s.recv(s.output[0], 1)

    copy, send, recv = build(write).steps
    assert (copy.left, copy.target) == (((INPUT, ONE, 2 * ONE),), ((OUTPUT, ONE, 2 * ONE),))
    assert send.left == ((INPUT, 0, ONE),)
    assert send.after == recv.after == ()


@pytest.mark.parametrize(
    ("then", "fused"),
    [
        (lambda s, got: None, 1),
        (lambda s, got: s.recv(got, 2), 1),
        (lambda s, got: s.send(got, 2), -1),
    ],
)
def test_a_receive_fuses_with_its_only_user(then, fused):
    def write(s):
        got = s.scratch(s.input[0])
        s.recv(got, 1)
        s.reduce(s.input[0], got, s.output[0])
        then(s, got)

    assert build(write).steps[0].fused == fused


def test_a_receive_that_must_stay_in_the_output_is_not_fused():
    def write(s):
        s.recv(s.output[0], 1)
        s.reduce(s.input[0], s.output[0], s.output[1])

    assert build(write).steps[0].fused == -1


def test_in_place_needs_no_copy_where_the_data_is_at_home():
    def write(s):
        s.copy(s.input[0], s.output[1])
        s.send(s.output[1], 1)
        s.recv(s.output[0], 1)

    schedule = build(write, shift=1, blocks=(1, 3))
    assert kinds(schedule) == ["send", "recv"]
    assert not schedule.scratch


def test_in_place_copies_only_the_input_that_it_must():
    def write(s):
        work = s.scratch(s.input)
        s.copy(s.input, work)
        s.send(work[1:], 1)
        s.recv(s.output[0], 1)
        s.reduce(work[0], s.output[0], s.output[0])

    copy, send, *_ = build(write, shift=0, blocks=(3, 1)).steps
    assert (copy.left, send.left) == (((OUTPUT, 0, ONE),), ((INPUT, ONE, 3 * ONE),))


def test_in_place_swaps_share_one_slot_and_receives_never_wait_for_sends():
    def write(s):
        for peer in (1, 2):
            s.send(s.input[peer], peer)
            s.recv(s.output[peer], peer)
            s.fence()

    schedule = build(write, shift=0)
    assert kinds(schedule) == ["send", "recv", "copy", "fence"] * 2
    assert [(step.after, step.fused) for step in schedule.steps[:3]] == [
        ((), -1),
        ((), 2),
        ((0, 1), -1),
    ]
    assert [(one.slot, one.stop - one.start) for one in schedule.scratch] == [(0, ONE)] * 2


def test_many_readers_of_one_block_make_one_edge_each():
    def write(s):
        s.recv(s.output[0], 1)
        for _ in range(5000):
            s.send(s.output[0], 1)
        s.recv(s.output[0], 1)

    assert sum(len(step.after) for step in build(write).steps) == 10_000


def random_program(s, rng):
    """Steps that read only what is written, and in the end write all of the output."""
    buffers = [s.output, s.scratch(s.input), s.scratch(s.output[0], 2)]
    blocks = [*(block for buffer in buffers for block in buffer), s.scratch(s.input[0])]
    halves = {block: [half.span for half in block.split(2)] for block in [*blocks, *s.input]}
    inputs = list(halves)[len(blocks) :]
    written = {span for block in inputs for span in halves[block]}

    def cut(chosen, shape):
        return [block.split(2)[part] for block, part in zip(chosen, shape, strict=True)]

    def target(shape):
        return rng.sample(blocks, len(shape))

    def source(shape, into=()):
        chosen = []
        for at, part in enumerate(shape):
            clear = [b for b in halves if b not in into or b is into[at]]
            chosen.append(rng.choice([b for b in clear if written.issuperset(halves[b][part])]))
        return cut(chosen, shape)

    for _ in range(rng.randrange(1, 14)):
        parts = (slice(0, 2), slice(0, 2), slice(0, 1), slice(1, 2))
        shape = rng.choices(parts, k=rng.choice((1, 1, 1, 2, 3)))
        into, peer = target(shape), rng.randrange(1, 3)
        match rng.choice(["send", "recv", "copy", "reduce", "gain"] * 2 + ["fence"]):
            case "send":
                s.send(source(shape), peer)
                continue
            case "fence":
                s.fence()
                continue
            case "recv":
                s.recv(cut(into, shape), peer)
            case "copy":
                s.copy(source(shape, into), cut(into, shape))
            case "reduce":
                s.reduce(source(shape, into), source(shape, into), cut(into, shape))
            case "gain":
                got = s.scratch(cut(into, shape))
                s.recv(got, peer)
                s.reduce(got, source(shape, into), cut(into, shape))
        written.update(
            span for b, part in zip(into, shape, strict=True) for span in halves[b][part]
        )
    for block in blocks[: len(s.output)]:
        for part, span in enumerate(halves[block]):
            if span not in written:
                s.copy(rng.choice(inputs).split(2)[part], block.split(2)[part])


def message(peer, ordinal, rows):
    rng = random.Random(peer + 3 * ordinal)
    return [number(rng) for _ in range(rows)]


def in_program_order(steps, inputs, outputs, rows):
    """What the steps mean as written: the messages sent, and the output."""
    memory = {(INPUT, at): value for at, value in enumerate(x for block in inputs for x in block)}
    sent, received = {1: [], 2: []}, {1: 0, 2: 0}

    def addresses(spans):
        return [(b, at) for b, x, y in spans for at in range(x * rows // ONE, y * rows // ONE)]

    for step in steps:
        values, target = [memory[at] for at in addresses(step.left)], addresses(step.target)
        if step.kind is Kind.SEND:
            sent[step.peer].append(values)
            continue
        if step.kind is Kind.RECV:
            values = message(step.peer, received[step.peer], len(target))
            received[step.peer] += 1
        if step.kind is Kind.REDUCE:
            values = list(map(compose, values, (memory[at] for at in addresses(step.right))))
        memory.update(zip(target, values, strict=True))
    messages = {(peer, at): one for peer in sent for at, one in enumerate(sent[peer])}
    return messages, [memory[OUTPUT, at] for at in range(outputs * rows)]


def in_any_order(schedule, inputs, rows, rng):
    junk = [[number(rng) for _ in range(rows)] for _ in range(schedule.sides[OUTPUT].blocks)]
    rank, messages = Rank(schedule, inputs, junk, compose, rng), {}
    pick = rng.choice((rng.choice, max))
    while rank.waits:
        step = rank.steps[index := pick(rank.ready())]
        if step.kind == Kind.SEND:
            messages[step.peer, step.ordinal] = rank.read(step.left)
            rank.finish(index)
        elif step.kind == Kind.RECV:
            rank.receive(index, message(step.peer, step.ordinal, len(step.target)), rng)
        else:
            rank.compute(index, rng)
    assert rank.input.items() <= rank.memory.items()
    return messages, [value for block in rank.output for value in rank.read(block)]


def check_flat_form(schedule):
    tables = unpack(flatten(schedule))
    blocks = tables.inputs + tables.outputs + len(tables.scratch)
    assert tables[:3] == (3, *(side.blocks for side in schedule.sides))
    assert {row[0] for row in tables.scratch} == set(range(tables.slots))
    assert all(0 <= block < blocks and 0 <= a < b <= ONE for block, a, b in tables.spans)
    assert sum(sum(row[5::2]) for row in tables.steps) == len(tables.spans)
    assert [row[0] for row in tables.steps] == [step.kind for step in schedule.steps]
    assert len(set(tables.edges)) == len(tables.edges)
    assert all(0 <= earlier < later < len(tables.steps) for earlier, later in tables.edges)


def check_random_programs(blocks, shift, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        s = Builder(Setting(3), 0, (Side(blocks[0]), Side(blocks[1])))
        random_program(s, rng)
        rows = rng.choice((1, 2, 5))
        inputs = [[number(rng) for _ in range(rows)] for _ in s.input]
        meant = in_program_order(s.schedule.steps, inputs, blocks[1], rows)
        schedule = optimise(s.schedule, shift)
        for _ in range(2):
            assert in_any_order(schedule, inputs, rows, rng) == meant, seed
        check_flat_form(schedule)
        check_hazards(Program(schedule, Grid([schedule]), COLLECTIVES["alltoall"]))


FORMS = [((3, 3), None), ((1, 1), None), ((3, 3), 0), ((1, 1), 0), ((1, 3), 1), ((3, 1), -2)]


@pytest.mark.parametrize(("blocks", "shift"), FORMS)
def test_random_programs_keep_their_meaning(blocks, shift):
    check_random_programs(blocks, shift, range(200))


@pytest.mark.thorough
@pytest.mark.parametrize(("blocks", "shift"), FORMS)
def test_many_more_random_programs(blocks, shift):
    check_random_programs(blocks, shift, range(200, 1000))
