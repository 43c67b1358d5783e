"""The checker proves the exchange of ghost layers, on every small grid."""

import math
from itertools import product

import pytest

from roundel.algorithms import halo
from roundel.algorithms.parts.lattice import Lattice
from roundel.analysis.proof.verify import verify_setting
from roundel.schedule import Kind, Setting


def prove(shape, periodic, ghosted):
    verify_setting(halo.exchange(Lattice(shape, periodic), ghosted), Setting(math.prod(shape)))


@pytest.mark.parametrize("axes", [1, 2, pytest.param(3, marks=pytest.mark.slow)])
def test_every_grid_of_up_to_three_ranks_an_axis(axes):
    for shape in product((1, 2, 3), repeat=axes):
        for periodic in product((False, True), repeat=axes):
            prove(shape, periodic, (True,) * axes)


def test_more_axes_and_some_with_no_ghosts():
    prove((2, 2, 2), (True, False, True), (True,) * 3)
    prove((2, 2, 1, 2), (False, False, True, True), (True,) * 4)
    prove((4, 2, 2), (True,) * 3, (True, False, True))
    prove((5,), (True,), (False,))


def test_a_neighbour_in_many_directions_gets_one_message():
    exchange = halo.exchange(Lattice((2, 1, 1), (True,) * 3), (True,) * 3)
    kinds = [step.kind for step in exchange.schedule(Setting(2), 0).steps]
    assert (kinds.count(Kind.SEND), kinds.count(Kind.RECV)) == (1, 1)
