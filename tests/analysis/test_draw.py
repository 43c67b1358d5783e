"""Pictures, and the flow of data that they show."""

import math
import re
from xml.etree import ElementTree

import pytest

import roundel
from roundel import catalog
from roundel.algorithms.collectives import COLLECTIVES
from roundel.analysis.views import draw
from roundel.analysis.views.flow import follow
from roundel.schedule import Kind, Setting

SVG = "{http://www.w3.org/2000/svg}"


def arrows(picture):
    return [g for g in ElementTree.fromstring(picture).iter(f"{SVG}g") if g.get("class")]


def origins(collective, name, setting):
    moves = follow(catalog(collective)[name], setting, draw.NBYTES, draw.MACHINE)
    return {(m.round, m.rank): m.origins for m in moves if m.kind is Kind.SEND}


def test_origins_follow_blocks_through_ranks_and_reductions():
    assert origins("allgather", "ring", Setting(5)) == {
        (turn + 1, rank): ((rank - turn) % 5,) for turn in range(4) for rank in range(5)
    }
    doubling = origins("allreduce", "recursive_doubling", Setting(8))
    assert [doubling[turn, 5] for turn in (1, 2, 3)] == [(5,), (4, 5), (4, 5, 6, 7)]
    assert set(origins("bcast", "scatter_ring", Setting(6, root=4)).values()) == {(4,)}


def test_an_arrow_joins_its_ranks_in_the_colour_of_its_origin():
    picture = draw.svg(catalog("allgather")["ring"], Setting(4))
    dots = list(ElementTree.fromstring(picture).iter(f"{SVG}circle"))
    assert len({dot.get("fill") for dot in dots}) == 4
    assert len(arrows(picture)) == 12
    for arrow in arrows(picture):
        title, shaft, head = arrow
        turn, source, dest = map(int, re.findall(r"\d+", title.text)[:3])
        _, y, angle = map(float, re.findall(r"-?[\d.]+", arrow.get("transform")))
        length = float(re.match(r"M([\d.]+)", head.get("d"))[1])
        assert y == float(dots[source].get("cy"))
        tip = y + length * math.sin(math.radians(angle))
        assert tip == pytest.approx(float(dots[dest].get("cy")), abs=0.5)
        assert shaft.get("stroke") == dots[(source - turn + 1) % 4].get("fill")


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_algorithm_draws_itself_for_a_notebook(collective):
    for inter, ranks in ((False, 8), (True, (3, 4))):
        for algorithm in catalog(collective, inter=inter).values():
            messages = roundel.simulate(algorithm, ranks, 8, draw.MACHINE).messages
            assert len(arrows(algorithm._repr_svg_())) == messages


def test_ipython_shows_the_picture():
    formatters = pytest.importorskip("IPython.core.formatters")
    shown, _ = formatters.DisplayFormatter().format(catalog("alltoall")["bruck"])
    assert len(arrows(shown["image/svg+xml"])) == 24


def test_a_name_stays_text():
    def write(s):
        pass

    write.__name__ = '</title><script>alert("1")</script> & \x00 ü'
    root = ElementTree.fromstring(draw.svg(roundel.algorithm("barrier")(write), Setting(1)))
    assert not list(root.iter(f"{SVG}script"))
    assert '<script>alert("1")</script> & \ufffd ü' in root.find(f"{SVG}text").text
