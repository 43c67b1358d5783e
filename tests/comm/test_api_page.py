"""The examples in docs/api.md run, and check their own results."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "api.md"


def run_examples(comm, examples):
    names = {"given": comm}
    for example in examples:
        exec(example.replace("roundel.world()", "given"), names)
    return names["rank"]


def test_the_examples(ranks):
    examples = re.findall(r"^```python\n(.*?)^```$", PAGE.read_text(), re.M | re.S)
    assert ranks(3, run_examples, examples) == [0, 1, 2]
