"""The timed loops, on real ranks."""

import pytest

from roundel import RoundelError
from roundel.measure.arrays import Arrays
from roundel.measure.cell import MODES, REWRITE_FROM, Cell
from roundel.measure.contenders import SPELLINGS, Contender
from roundel.measure.timing import FEWEST_BATCHES, contenders_for, race, turns


def run_each(comm, cells):
    """Two calls of each cell, without the waiting that a race takes."""
    verdicts = []
    for cell in cells:
        contender = contenders_for(comm, None, cell)["roundel"]
        contender.arrays.renew()
        verdicts.append(contender.arrays.is_right(contender.run(2)[2]))
        contender.close()
    return verdicts


@pytest.mark.parametrize("mode", MODES)
def test_every_spelling_delivers(ranks, mode):
    cells = [
        Cell(collective, nbytes, mode=mode, shared=shared, vary=vary)
        for collective in SPELLINGS
        for nbytes, shared in ((8, False), (REWRITE_FROM, True))
        for vary in {False, mode != "persistent" and not shared}
    ]
    assert ranks(3, run_each, cells) == [[True] * len(cells)] * 3


def race_one(comm, statement):
    arrays = Arrays(Cell("allreduce", 64), comm.rank, comm.size)
    try:
        return race(comm, {"mine": Contender(statement, arrays, comm, comm.barrier)}, 0)["mine"]
    except RoundelError as error:
        return str(error)


def test_all_ranks_get_the_same_timing(ranks):
    first, second = ranks(2, race_one, "comm.allreduce(x, out)")
    assert first == second
    assert len(first.batches) == FEWEST_BATCHES


@pytest.mark.parametrize("statement", ["pass", "comm.allreduce(x, out); out[3] += comm.rank"])
def test_a_wrong_result_on_any_rank_stops_them_all(ranks, statement):
    message = "mine: the result of a blocking allreduce with blocks of 64 B of float32 differs"
    assert ranks(2, race_one, statement) == [f"{message} from NumPy's"] * 2


@pytest.mark.parametrize(("nbytes", "inputs"), [(REWRITE_FROM - 4, 1), (REWRITE_FROM, 2)])
def test_large_inputs_are_rewritten_before_each_call(nbytes, inputs):
    seen, arrays = [], Arrays(Cell("allreduce", nbytes), 0, 1)
    took, rewriting, _ = Contender("comm.append(x.copy())", arrays, seen, list).run(4)
    assert len(seen) == 4
    assert len({x.tobytes() for x in seen}) == inputs
    assert (seen[0] != seen[1]).all() == (0 < rewriting < took) == (inputs == 2)


def test_contenders_take_turns_at_going_first(ranks):
    assert ranks(2, lambda comm: "".join(turns(comm, ["a", "b"], 0))) == ["abbaabbaab"] * 2
