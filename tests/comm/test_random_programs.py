"""Seeded random programs, against NumPy."""

from random import Random

import pytest
from oracle import MODES
from programs import COLLECTIVES, DTYPES, LAYOUTS, Case

import roundel

X_LAYOUTS = [*LAYOUTS, *["plain"] * 7]
OUT_LAYOUTS = [*X_LAYOUTS, *[None, "overlap"] * 7]


def run_program(world, seed, steps):
    """A program keeps to a few kinds of call, so that many of its calls repeat earlier ones."""
    choices, own = Random(seed), Random(f"{seed} on {world.rank}")
    collectives, dtypes = choices.sample(COLLECTIVES, 3), choices.sample(DTYPES, 2)
    row_shape = choices.choice([(), (), (), (3,), (2, 2), (0,)])
    comms = [world, world, world.split(world.rank % 2, -world.rank), world.dup()]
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
            rows = common.choice([0, 1, 2, 3, 3, 5, 6, 7, 130, 5000])
            kind = common.choice(collectives), common.choice(dtypes), (rows, *row_shape)
            layouts = own.choice(X_LAYOUTS), own.choice(OUT_LAYOUTS)
            case = Case(common.choice(comms), *kind, common.choice(MODES), layouts, common, own)
            case.label = f"seed {seed}, step {step}: {case.label}"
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
    for comm in comms[2:]:
        comm.close()


def run_programs(comm, seeds):
    for seed in seeds:
        run_program(comm, 1000 * comm.size + seed, steps=80)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
def test_random_programs(ranks, size):
    ranks(size, run_programs, range(6))


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 3, 4, 7])
def test_more_random_programs(ranks, size):
    ranks(size, run_programs, range(100, 100 + 60 // size))
