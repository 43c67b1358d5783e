"""Random shuffles, against boolean masks in NumPy."""

from random import Random

import numpy as np
from programs import DTYPES, LAYOUTS, Memory, values

RANK_TYPES = "i8", "i8", "u8", "i4", "u4", "i2", "u2", "i1", "u1", ">i4"


def stored(comm, data, own):
    layout = own.choice([*LAYOUTS, own.randrange(2**32)])
    memory = Memory(comm, layout, data.shape, data.dtype)
    memory.view(memory.whole)[...] = data
    return memory.view(memory.whole)


def trial(comm, sources, own_source, common, own):
    """`sources` are the numbers that stand for the ranks which send here."""
    key, targets = common.randrange(2**32), len(sources)
    width = common.choice([0, 1, 1, 2, 2, 3, 20])
    shapes = [(), (), (3,), (2, 2), (0,)] + [(30, 20)] * (width < 3)
    forms = [(common.choice(DTYPES), common.choice(shapes)) for _ in range(width)]
    most = common.choice([3, 40] + [20_000] * all(len(shape) < 2 for _, shape in forms))

    def held_by(source, targets):
        random = np.random.default_rng([key, source])
        rows, weights = random.integers(most), random.dirichlet([0.5] * targets)
        columns = [values(dtype, (rows, *shape), key, source) for dtype, shape in forms]
        return random.choice(targets, rows, p=weights), columns

    dest, columns = held_by(own_source, targets)
    dest = stored(comm, dest.astype(own.choice(RANK_TYPES)), own)
    given, sent = (
        [stored(comm, column, own) for column in columns],
        [held_by(s, comm.size) for s in sources],
    )
    for _ in range(2):  # the second time from the cache
        results = comm.shuffle(dest, *given)
        assert (type(results), len(results)) == (tuple, width)
        for index, result in enumerate(results):
            expected = np.concatenate([theirs[index][to == comm.rank] for to, theirs in sent])
            assert (result.dtype, result.flags.carray) == (forms[index][0], True)
            assert np.array_equal(result, expected), forms
            assert np.array_equal(given[index], columns[index])


def trials(comm, seed, count):
    common, own = Random(seed), Random(f"{seed} {comm.rank}")
    for _ in range(count):
        trial(comm, range(comm.size), comm.rank, common, own)
    if comm.size > 1:
        with comm.intercomm(comm.rank > 0) as inter:
            for _ in range(count // 5):
                trial(inter, [0] if comm.rank else range(1, comm.size), comm.rank, common, own)
