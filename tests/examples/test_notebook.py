"""The notebook in examples/, on a real kernel."""

import json
from pathlib import Path

import pytest
from notebooks import kernel

NOTEBOOK = Path(__file__).parents[2] / "examples" / "team.ipynb"
BLOCKED = "lambda c: __import__('time').sleep(600) if c.rank else (print('waiting'), c.barrier())"


@pytest.mark.slow
def test_the_notebook_and_what_its_reader_may_do_next(jobs):
    pytest.importorskip("matplotlib")
    cells = json.loads(NOTEBOOK.read_text())["cells"]
    with kernel(jobs) as cell:
        before = jobs.alive()
        outcomes = [cell("".join(each["source"])) for each in cells if each["cell_type"] == "code"]
        assert [outcome.traceback for outcome in outcomes] == [""] * 5
        start, load, work, mistake, plot = outcomes
        assert start.data["text/plain"] == "<Team of 4 ranks: idle>"
        assert sorted(load.text.splitlines()) == [f"rank {r} has 250,000 points" for r in range(4)]
        assert work.text == ""
        assert "raised KeyError: 'pionts'" in mistake.text
        assert mistake.data["text/plain"] == str([250_000] * 4)
        assert "image/png" in plot.data

        assert cell(f"team.run({BLOCKED})", "waiting").error == "KeyboardInterrupt"
        cell("def step(comm):\n    if comm.rank == 2:\n        breakpoint()\n    return 'anew'")
        stopped = cell("team.run(step)", typed=["p len(comm.state['points'])", "c"])
        assert "rank 2 (Pdb) 250000" in stopped.text
        assert stopped.data["text/plain"] == str(["anew"] * 4)
        cell("%reset -f\nimport gc, sys\nvars(sys).pop('last_exc', 0), gc.collect()")
        cell("1 / 0")  # the kernel keeps the last traceback, and with it the team
        cell("gc.collect()")
        assert jobs.alive() == before
