"""Damage the catalogue's schedules. Whatever the checker lets through must still be right."""

import copy
import dataclasses
import random
from collections import Counter

import pytest
from interpreter import Wrong, trial

from roundel import catalog
from roundel.algorithms.collectives import COLLECTIVES
from roundel.analysis.proof import Fault, prove
from roundel.analysis.proof.settings import placements, settings
from roundel.schedule import ONE, Kind, Setting, Step


def drop(schedule, at, rng):
    # A fence in its place keeps the other steps' numbers. Once optimised, it does nothing.
    if schedule.steps[at].after:
        schedule.steps[at] = Step(Kind.FENCE, after=schedule.steps[at].after)
    else:
        del schedule.steps[at]


def duplicate(schedule, at, rng):
    schedule.steps.insert(rng.choice((at, len(schedule.steps))), copy.copy(schedule.steps[at]))


def swap_steps(schedule, at, rng):
    steps, other = schedule.steps, rng.randrange(len(schedule.steps))
    steps[at], steps[other] = steps[other], steps[at]


def swap_operands(schedule, at, rng):
    step = _one_of(schedule, at, rng, lambda step: step.kind is Kind.REDUCE)
    if step.right:
        step.left, step.right = step.right, step.left
    elif step.kind is Kind.COPY:
        step.left, step.target = step.target, step.left


def change_peer(schedule, at, rng):
    step = _one_of(schedule, at, rng, lambda step: step.peer >= 0)
    if step.peer >= 0:
        step.peer = rng.randrange(schedule.setting.size)


def change_block(schedule, at, rng):
    step = schedule.steps[at]
    for name in rng.sample(("left", "right", "target"), 3):
        if spans := list(getattr(step, name)):
            which = rng.randrange(len(spans))
            buffer, start, stop = spans[which]
            shift = rng.choice((0, 0, ONE, -ONE, stop - start, start - stop))
            if not shift or start + shift < 0:
                buffer, shift = rng.randrange(2 + len(schedule.scratch)), 0
            spans[which] = buffer, start + shift, stop + shift
            setattr(step, name, tuple(spans))
            return


def reverse_blocks(schedule, at, rng):
    step = _one_of(schedule, at, rng, lambda step: len(step.left) > 1 or len(step.target) > 1)
    name = rng.choice(("left", "target"))
    setattr(step, name, getattr(step, name)[::-1])


def add_fence(schedule, at, rng):
    schedule.steps.insert(at, Step(Kind.FENCE))


def drop_edge(schedule, at, rng):
    step = _one_of(schedule, at, rng, lambda step: step.after)
    step.after = tuple(rng.sample(step.after, max(len(step.after) - 1, 0)))


def add_edge(schedule, at, rng):
    schedule.steps[at].after += (rng.randrange(max(at, 1)),)


def swap_ordinals(schedule, at, rng):
    step = schedule.steps[at]
    other = _one_of(schedule, at, rng, lambda o: (o.kind, o.peer) == (step.kind, step.peer))
    step.ordinal, other.ordinal = other.ordinal, step.ordinal


def fuse(schedule, at, rng):
    user = schedule.steps[at]
    if user.after:
        schedule.steps[rng.choice(user.after)].fused = at


def share_slot(schedule, at, rng):
    if schedule.scratch:
        rng.choice(schedule.scratch).slot = max(rng.choice(schedule.scratch).slot, 0)


def trim_scratch(schedule, at, rng):
    if schedule.scratch:
        scratch = rng.choice(schedule.scratch)
        scratch.stop -= (scratch.stop - scratch.start) // 2


def resize_scratch(schedule, at, rng):
    if schedule.scratch:
        scratch = rng.choice(schedule.scratch)
        scratch.side, scratch.first, scratch.stride = rng.randrange(2), 0, 0


def _one_of(schedule, at, rng, suits):
    return rng.choice([step for step in schedule.steps if suits(step)] or [schedule.steps[at]])


ANY_TIME = [drop, swap_operands, change_peer, change_block, change_block, reverse_blocks]
AS_WRITTEN = [*ANY_TIME, duplicate, swap_steps, swap_steps, add_fence]
OPTIMISED = [*ANY_TIME, drop_edge, drop_edge, add_edge, swap_ordinals, fuse, fuse, share_slot]
OPTIMISED += [trim_scratch, resize_scratch]


def mutate(schedule, mutations, rng):
    if schedule.steps:
        rng.choice(mutations)(schedule, rng.randrange(len(schedule.steps)), rng)


def forms_of(algorithm, setting, rank):
    shifts = () if algorithm.inter else algorithm.definition.shifts(setting, rank)
    return [algorithm.schedule(setting, rank, shift) for shift in (None, *shifts)]


def mutant_forms(algorithm, setting, rank, rng):
    """One rank's forms, with a slip of the author in all or a slip of the optimiser in one."""
    if rng.random() < 0.5:
        forms = forms_of(algorithm, setting, rank)
        mutate(rng.choice(forms), OPTIMISED, rng)
        return forms
    seed = rng.random()

    def write(s):
        algorithm.write(s)
        mutate(s.schedule, AS_WRITTEN, random.Random(seed))

    return forms_of(dataclasses.replace(algorithm, write=write), setting, rank)


def failure(algorithm, forms, rng, trials):
    for seed in range(trials):
        try:
            trial(algorithm, [rng.choice(own) for own in forms], rng.randrange(10**6) * 2 + seed)
        except Wrong as wrong:
            return wrong
    return None


def hunt(collective, rounds, mutants, seed):
    """Counts the mutants that the checker passed, and those that both it and a real run failed."""
    tally = Counter()
    algorithms = [*catalog(collective).values(), *catalog(collective, inter=True).values()]
    for algorithm in algorithms * rounds:
        rng = random.Random(f"{seed} {collective} {algorithm.name} {tally.total()}")
        if rng.random() < 0.3:  # then swapped operands are wrong only if ranks disagree
            algorithm = dataclasses.replace(algorithm, commutative=True)
        setting = rng.choice([one for size in (2, 3, 4, 5) for one in settings(algorithm, size)])
        setting = setting._replace(hosts=rng.choice(placements(setting.size)))
        sound = [forms_of(algorithm, setting, rank) for rank in range(setting.size)]
        prove(algorithm, sound)
        assert failure(algorithm, sound, rng, 2) is None, (algorithm, setting)
        for _ in range(mutants):
            rank = rng.randrange(setting.size)
            forms = sound.copy()
            forms[rank] = mutant_forms(algorithm, setting, rank, rng)
            if [one.steps + one.scratch for one in forms[rank]] == [
                one.steps + one.scratch for one in sound[rank]
            ]:
                continue
            try:
                prove(algorithm, forms)
            except Fault:
                tally["harmful" if failure(algorithm, forms, rng, 2) else "refused"] += 1
            else:
                assert failure(algorithm, forms, rng, 6) is None, (algorithm, setting, forms[rank])
                tally["passed"] += 1
    return tally


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_mutant_that_changes_a_result_is_caught(collective):
    tally = hunt(collective, rounds=1, mutants=14, seed=0)
    assert tally["harmful"] > tally["refused"], "the interpreter misses too much to judge by"


@pytest.mark.thorough
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_many_more_mutants(collective):
    tally = hunt(collective, rounds=3, mutants=25, seed=1)
    assert tally["harmful"] > tally["refused"]
    assert tally["passed"], "some mutants are harmless, and the checker must let them through"


def test_any_one_swap_of_commuting_operands_makes_ranks_disagree():
    doubling = dataclasses.replace(catalog("allreduce")["recursive_doubling"], commutative=True)
    rng = random.Random(0)
    for rank in range(4):
        forms = [[doubling.schedule(Setting(4), one)] for one in range(4)]
        reduces = [step for step in forms[rank][0].steps if step.kind is Kind.REDUCE]
        assert len(reduces) == 2
        for step in reduces:
            step.left, step.right = step.right, step.left
            assert "differ in their bits" in str(failure(doubling, forms, rng, 6))
            with pytest.raises(Fault, match="floats can differ"):
                prove(doubling, forms)
            step.left, step.right = step.right, step.left
