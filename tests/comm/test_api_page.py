"""The examples in docs/api.md and docs/from-mpi4py.md run, and check their own results."""

import re
from pathlib import Path

import numpy as np

import roundel

PAGE = Path(__file__).parents[2] / "docs" / "api.md"


def run_examples(comm, examples):
    names = {"given": comm}
    for example in examples:
        exec(example.replace("roundel.world()", "given"), names)
    return names["rank"]


def test_the_examples(ranks):
    examples = re.findall(r"^```python\n(.*?)^```$", PAGE.read_text(), re.M | re.S)
    assert ranks(3, run_examples, examples) == [0, 1, 2]


def run_idioms(comm, idioms):
    left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    names = {"given": comm, "roundel": roundel, "left": left, "right": right, "value": comm.rank}
    names |= {"x": np.ones((4, 6)), "dest": [0, 1], "keys": [5, 6], "values": [comm.rank] * 2}
    for idiom in idioms:
        exec(idiom.replace("roundel.world()", "given"), names)
    return [np.asarray(names[name]).tolist() for name in ("value", "counts", "keys", "withdrawn")]


def test_the_idioms_from_mpi4py(ranks):
    table = PAGE.with_name("from-mpi4py.md").read_text().partition("\n## ")[0]
    idioms = re.findall(r"\| `([^|]*)` \|$", table, re.M)
    assert len(idioms) == table.count("\n| ") - 1
    assert ranks(2, run_idioms, idioms) == [[0, [4, 4], [key] * 2, True] for key in (5, 6)]
