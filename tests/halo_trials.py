"""Random exchanges of ghost layers, against the cells of a whole NumPy array."""

from random import Random

import numpy as np
from programs import DTYPES, Memory, values


def random_shape(size, random):
    shape = [1] * random.choice([1, 2, 2, 3, 3, 4])
    while size > 1:
        factor = next(n for n in range(2, size + 1) if size % n == 0)
        shape[random.randrange(len(shape))] *= factor
        size //= factor
    return tuple(shape)


def with_ghosts(whole, part, periodic, widths, old):
    """A part of `whole` and the cells around it. Those beyond an open edge stay as in `old`."""
    places = [np.arange(cut.start - w, cut.stop + w) for cut, w in zip(part, widths, strict=False)]
    result = whole
    for axis, indices in enumerate(places):
        result = result.take(indices, axis, mode="wrap")
    for axis, indices in enumerate(places):
        if not periodic[axis]:
            outside = (slice(None),) * axis + ((indices < 0) | (indices >= whole.shape[axis]),)
            result[outside] = old[outside]
    return result


def trial(comm, common, own, shape=None):
    shape, dtype = shape or random_shape(comm.size, common), common.choice(DTYPES)
    periodic = [common.random() < 0.6 for _ in shape]
    width = common.choice([1, 1, 2, tuple(common.randrange(3) for _ in shape)])
    widths = width if isinstance(width, tuple) else (width,) * len(shape)
    lengths = [n * max(w, 1) + common.randrange(n + 2) for n, w in zip(shape, widths, strict=True)]
    lengths += common.choice([[], [], [3], [2, 1], [0]] + [[3000]] * (len(shape) < 3))
    mode, key = common.choice(["blocking", "nonblocking", "persistent"]), common.randrange(2**32)
    label = f"{mode}, {dtype}{lengths} on {shape}, {periodic=}, {width=}"

    grid = comm.grid(shape, periodic)
    part = grid.slices(lengths)
    padded = [cut.stop - cut.start + 2 * w for cut, w in zip(part, (*widths, 0, 0), strict=False)]
    inside = tuple(slice(w, n - w) for n, w in zip(padded, widths, strict=False))
    request = None
    for turn in range(3):
        if turn < 2 and not request:  # the last turn has the same array, with new values
            layout = own.choice(["plain", "plain", "unaligned", own.randrange(2**32)])
            memory = Memory(comm, layout, tuple(padded), dtype)
        whole, x = values(dtype, tuple(lengths), key, turn), memory.view(memory.whole)
        x[inside] = whole[part]
        model = memory.whole.copy()
        memory.view(model)[...] = with_ghosts(whole, part, periodic, widths, x)
        if mode == "persistent":
            request = request or grid.persistent.halo(x, width)
            request.start().wait()
        elif mode == "nonblocking":
            assert grid.nonblocking.halo(x, width).wait() is x
        else:
            assert grid.halo(x, width) is x
        assert np.array_equal(memory.whole, model), label


def trials(comm, seed, count):
    common, own = Random(seed), Random(f"{seed} {comm.rank}")
    for _ in range(count):
        trial(comm, common, own)
    for _ in range(3 * (comm.size == 8)):
        trial(comm, common, own, (2, 2, 2))
