"""Seeded random programs, against NumPy."""

import itertools
from random import Random
from unittest import mock

import numpy as np
import pytest
from oracle import MODES, Trial
from programs import COLLECTIVES, DTYPES, LAYOUTS, Case

import roundel
from roundel.runtime.array_calls import ArrayCall
from roundel.schedule import Setting

X_LAYOUTS = [*LAYOUTS, *["plain"] * 7]
OUT_LAYOUTS = [*X_LAYOUTS, *[None, "overlap"] * 7]


def choose_algorithm(case, common, seed):
    """The default, or one other for each program and kind of call."""
    conditions = Setting(case.comm.size), isinstance(case.op, np.ufunc)
    found = roundel.catalog(case.collective).values()
    usable = [algorithm.name for algorithm in found if not algorithm.unmet(*conditions)]
    return common.choice([None, None, Random(seed).choice(usable)])


def run_program(world, seed, steps):
    """With an odd seed the calls are much alike, so most of them repeat a plan without Python."""
    choices, own = Random(seed), Random(f"{seed} on {world.rank}")
    collectives, dtypes = choices.sample(COLLECTIVES, 3), choices.sample(DTYPES, 2)
    row_shape = choices.choice([(), (), (), (3,), (2, 2), (0,)])
    comms = [world, world, world.split(world.rank % 2, -world.rank), world.dup()]
    lengths, x_layouts, out_layouts = [0, 1, 2, 3, 3, 5, 6, 7, 130, 5000], X_LAYOUTS, OUT_LAYOUTS
    made = comms[2:]
    if seed % 2:
        collectives, dtypes = [COLLECTIVES[seed // 2 % len(COLLECTIVES)]], [np.dtype("c8")]
        lengths, x_layouts, out_layouts = [4, 5, 6, 7], ["plain"], ["plain", None, "overlap"]
        comms = [world]
    pending, idle = [], {}
    for step in range(steps):
        common = Random(f"{seed} at {step}")
        again = common.randrange(step + 1)
        if again in idle:
            case = idle[again]
            if case in pending:
                pending.remove(case)
                case.finish()
        else:
            rows = common.choice(lengths)
            kind = common.choice(collectives), common.choice(dtypes), (rows, *row_shape)
            layouts = own.choice(x_layouts), own.choice(out_layouts)
            case = Case(common.choice(comms), *kind, common.choice(MODES), layouts, common, own)
            algorithm = case.keywords["algorithm"] = choose_algorithm(case, common, seed)
            case.label = f"seed {seed}, step {step}, algorithm {algorithm}: {case.label}"
            if case.mode == "persistent":
                idle[step] = case
        case.start()
        if case.mode == "blocking":
            case.finish()
        else:
            pending.append(case)
        while pending and own.random() < 0.15:
            first = roundel.wait_any(case.request for case in pending)
            pending.pop(own.choice([first, own.randrange(len(pending))])).finish()
    roundel.wait_all(case.request for case in pending)
    for case in pending:
        case.finish()
    for comm in made:
        comm.close()


def run_programs(comm, seeds):
    for seed in seeds:
        run_program(comm, 6 * comm.size + seed, steps=80)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
def test_random_programs(ranks, size):
    ranks(size, run_programs, range(6))


def python_calls_of_repeats(comm):
    counted = []
    for name, mode in itertools.product(COLLECTIVES, MODES):
        if mode == "persistent" and name in ("scatter", "scatterv", "gatherv"):
            continue  # these exchange sizes first
        for in_place in False, True:
            Trial(comm, name, 40, in_place=in_place).run(mode)
            args, keywords = Trial(comm, name, 41, in_place=in_place).arguments()
            call = getattr(comm if mode == "blocking" else getattr(comm, mode), name)
            with mock.patch.object(ArrayCall, "__init__", side_effect=AssertionError(name)):
                request = call(*args, **keywords)
            counted.append(request if mode != "nonblocking" else request.wait())
    return len(counted)


def test_a_call_with_new_arrays_and_lengths_skips_python(ranks):
    assert ranks(2, python_calls_of_repeats) == [84, 84]


@pytest.mark.thorough
@pytest.mark.parametrize("size", [2, 3, 4, 7])
def test_more_random_programs(ranks, size):
    ranks(size, run_programs, range(100, 100 + 60 // size))
