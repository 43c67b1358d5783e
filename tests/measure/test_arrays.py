"""The benchmark's check accepts what plain NumPy computes, and nothing else."""

import numpy as np
import pytest

from roundel.measure.arrays import PERIOD, Arrays
from roundel.measure.cell import DTYPES, Cell
from roundel.measure.contenders import SPELLINGS

SIZE = 3
WITH_DATA = [name for name in SPELLINGS if name != "barrier"]


def deliver(collective, calls):
    """Fill every rank's output, with no use of the collectives' definitions."""
    xs = [call.x for call in calls]

    def block(source, dest):
        return np.split(xs[source], np.cumsum(calls[source].counts)[:-1])[dest]

    results = {
        "alltoall": lambda r: np.concatenate([np.split(x, SIZE)[r] for x in xs]),
        "alltoallv": lambda r: np.concatenate([block(source, r) for source in range(SIZE)]),
        "allgather": lambda r: np.concatenate(xs),
        "gather": lambda r: np.concatenate(xs),
        "reduce_scatter": lambda r: np.split(sum(xs), SIZE)[r],
        "allreduce": lambda r: sum(xs),
        "reduce": lambda r: sum(xs),
        "scan": lambda r: sum(xs[: r + 1]),
        "scatter": lambda r: np.split(xs[0], SIZE)[r],
        "bcast": lambda r: xs[0],
    }
    for rank, call in enumerate(calls):
        if call.out is not None:
            call.out[:] = results[collective](rank)


def delivered(cell, number=0):
    everyone = [Arrays(cell, rank, SIZE) for rank in range(SIZE)]
    for arrays in everyone:
        arrays.renew()
    calls = [arrays.calls[number] for arrays in everyone]
    deliver(cell.collective, calls)
    return [pair for pair in zip(everyone, calls, strict=True) if pair[1].out is not None]


@pytest.mark.parametrize("collective", WITH_DATA)
@pytest.mark.parametrize(("length", "vary"), [(1, False), (2 * PERIOD + 5, False), (50, True)])
def test_one_wrong_element_is_found(collective, length, vary):
    results = delivered(Cell(collective, 4 * length, vary=vary), number=7 * vary)
    assert results
    for arrays, call in results:
        assert arrays.is_right(call)
        for place in (0, len(call.out) // 2, -1):
            call.out[place] += 1
            assert not arrays.is_right(call)
            call.out[place] -= 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_last_batch_s_result_is_wrong_for_the_next(dtype):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    for arrays, call in delivered(Cell("allreduce", 800, dtype)):
        assert arrays.is_right(call)
        stale = call.out.copy()
        arrays.renew()
        assert not arrays.is_right(call)
        call.out[:] = stale
        assert not arrays.is_right(call)


def test_varying_lengths_never_repeat_and_average_the_cell_s():
    lengths = [len(call.x) for call in Arrays(Cell("allreduce", 1024, vary=True), 0, 2).calls]
    assert len(set(lengths)) == len(lengths) == 256
    assert (np.reshape(lengths, (-1, 2)).mean(axis=1) == 256).all()


def test_offsets_count_from_a_page_boundary():
    call = Arrays(Cell("alltoall", 64, offsets=(4, 2060)), 0, 2).calls[0]
    assert (call.x.ctypes.data % 4096, call.out.ctypes.data % 4096) == (4, 2060)
