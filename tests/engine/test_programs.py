"""The engine trusts nothing in a flat schedule."""

import random
from array import array

import numpy as np
import pytest
from scenarios import raises, run

import roundel
from roundel.engine.native import Plan, Program
from roundel.engine.native import run as run_call
from roundel.runtime.calls import (
    SOURCE,
    TARGET,
    Arguments,
    Call,
    Cutting,
    Exchange,
    Gives,
    Mode,
    Side,
)
from roundel.schedule import Setting, flatten
from roundel.schedule.blocks import ONE

SEND, RECV, COPY, REDUCE, FENCE = range(5)
GUARD = 0xA5


def tables():
    """For one rank: send the input to itself, into a temporary, and copy that to the output."""
    return {
        "counts": [[1, 1, 1, 1]],
        "scratch": [[0, 1, 0, 0, ONE]],
        "spans": [[0, 0, ONE], [2, 0, ONE], [2, 0, ONE], [1, 0, ONE]],
        "steps": [
            [SEND, 0, 0, -1, 0, 1, 1, 0, 1, 0],
            [RECV, 0, 0, 2, 1, 0, 1, 0, 1, 1],
            [COPY, -1, 0, -1, 2, 1, 3, 0, 3, 1],
        ],
        "edges": [[1, 2]],
    }


def flat(table=None, row=0, column=0, value=0):
    changed = tables()
    if table:
        changed[table][row][column] = value
    (counts,), *rest = changed.values()
    words = [word for rows in rest for row in rows for word in row]
    return array("q", [*counts, *map(len, rest), *words]).tobytes()


def launch(calls, program, x, out, tables=(None, None), mode=Mode.BLOCKING, blocks=(1, 1)):
    plan = Plan(program, 1, b"", 8)
    plan.use_loop(np.add, np.dtype(np.int64), -1, -1)
    source = Side(SOURCE, blocks[0], Cutting.EVEN if tables[0] is None else Cutting.UNEVEN)
    action = Exchange(lambda *_: plan, source, Side(TARGET, blocks[1], writes=True))
    return run_call(calls, Call(action, Arguments(x, *tables, out), mode, Gives.TARGET))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("counts", 0, 0, 1 << 20), "tables"),
        (("counts", 0, 1, -1), "tables"),
        (("counts", 0, 3, 2), "tables"),
        (("scratch", 0, 0, 1), "temporary is out of range"),
        (("scratch", 0, 1, 0), "temporary is out of range"),
        (("scratch", 0, 2, 2), "temporary is out of range"),
        (("scratch", 0, 4, ONE + 1), "temporary is out of range"),
        (("scratch", 0, 4, ONE // 2), "block is out of range"),
        (("spans", 0, 0, 3), "block is out of range"),
        (("spans", 0, 0, -1), "block is out of range"),
        (("spans", 0, 0, 1 << 32), "block is out of range"),
        (("spans", 0, 1, -1), "block is out of range"),
        (("spans", 3, 2, ONE + 1), "block is out of range"),
        (("spans", 3, 0, 0), "wrong kind, peer"),  # it would write the input
        (("steps", 0, 0, FENCE + 1), "wrong kind, peer"),
        (("steps", 0, 1, 1), "wrong kind, peer"),
        (("steps", 0, 2, 1 << 16), "wrong kind, peer"),
        (("steps", 1, 3, 0), "wrong kind, peer"),
        (("steps", 1, 3, 3), "wrong kind, peer"),
        (("steps", 2, 9, 2), "wrong kind, peer"),
        (("edges", 0, 0, 0), "wrong kind, peer"),  # the fused step no longer follows its receive
        (("edges", 0, 0, 2), "waits for a later one"),
        (("edges", 0, 1, 3), "waits for a later one"),
    ],
)
def test_a_malformed_program_is_refused(change, words):
    with pytest.raises(ValueError, match=words):
        Program(flat(*change))


def test_a_program_of_the_wrong_length_is_refused():
    whole = flat()
    for cut in [*(whole[:length] for length in range(len(whole))), whole + bytes(8)]:
        with pytest.raises(ValueError, match="tables"):
            Program(cut)


def test_blocks_that_do_not_fit_are_refused_before_memory_is_touched():
    def main(comm):
        x, out, good = np.arange(8), np.zeros(8, np.int64), Program(flat())
        frozen = np.frombuffer(bytes(64), np.int64)
        for program, given, words in [
            (Program(flat("spans", 3, 2, ONE // 2)), (x, out), "differ in length"),
            (Program(flat("counts", 0, 0, 2)), (x, out), "wrong kind, peer"),
            (good, (x, out[:4]), "differ in length"),
            (
                good,
                (x, np.lib.stride_tricks.as_strided(out, strides=(0,))),
                "don't hold the blocks",
            ),
            (good, (x, frozen), "don't hold the blocks"),
            (good, (x, out, ([9], None)), "don't hold the blocks"),
            (good, (x, out, ([8], [1])), "don't hold the blocks"),
            (good, (x, out, ([8], [-1])), "don't hold the blocks"),
            (good, (x, out, ([1 << 61], [1 << 61])), "don't hold the blocks"),
        ]:
            with raises(ValueError, words):
                launch(comm, program, *given)
        assert not out.any()
        return launch(comm, good, x, out).tolist()

    assert run(main, 1) == [list(range(8))]


def mutants(seed, count):
    """Real programs with all their peers made rank 0, and a few words changed."""
    choose, originals = random.Random(seed), [array("q", flat())]
    for name in ("allreduce", "alltoall", "allgather", "reduce_scatter", "scan"):
        for algorithm in roundel.catalog(name).values():
            if not algorithm.unmet(Setting(4), True):
                originals.append(to_itself(flatten(algorithm.schedule(Setting(4), 1, None))))
    odd = [-1, 0, 1, 2, 3, 5, ONE // 3, ONE // 2, ONE, ONE + 1, 1 << 16, 1 << 32, -(1 << 63)]
    for _ in range(count):
        words = array("q", choose.choice(originals))
        for _ in range(choose.randint(1, 3)):
            at = choose.randrange(len(words))
            words[at] = choose.choice([choose.choice(odd), choose.choice(words), words[at] ^ 1])
        yield words


def to_itself(program):
    words, ordinals = array("q", program), [0, 0]
    first = 8 + 5 * words[4] + 3 * words[5]
    words[0] = 1
    for at in range(first, first + 10 * words[6], 10):
        if words[at] <= RECV:
            words[at + 1], words[at + 2] = 0, ordinals[words[at]]
            ordinals[words[at]] += 1
            if words[at] != RECV:  # with ordinals of their own, sends are no publication
                words[at + 3] = -1
    return words


def test_mutated_programs_are_refused_or_stay_inside_their_arrays():
    def main(world):
        outcomes = dict.fromkeys(["refused", "finished", "failed"], 0)
        for turn, words in enumerate(mutants(seed=0, count=12_000)):
            try:
                program = Program(words.tobytes())
                if max(words[1:3]) > 8:
                    continue
                rows = 6000 if turn % 8 == 0 else turn % 13
                x, guarded = np.arange(words[1] * rows), np.full(words[2] * rows + 16, GUARD)
                with world.dup() as comm:
                    out, blocks = guarded[8:-8], words[1:3]
                    launch(comm, program, x, out, mode=Mode.NONBLOCKING, blocks=blocks).wait(0.001)
                outcome = "finished"
            except ValueError:
                outcomes["refused"] += 1
                continue
            except (TimeoutError, roundel.MismatchError):
                outcome = "failed"
            outcomes[outcome] += 1
            assert np.array_equal(x, np.arange(len(x)))
            assert np.all(guarded[:8] == GUARD) and np.all(guarded[-8:] == GUARD)
        world._group.job.fail("has requests that can never end")
        return outcomes

    (outcomes,) = run(main, 1)
    assert min(outcomes.values()) > 100, outcomes
