"""Follow docs/tutorial.md in an empty folder, and hold the docs to what the commands print."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from roundel.selection import tuning

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (DOCS / page).read_text(), re.M | re.S)


def run_console(jobs, text):
    """Run each command. The lines under it must come in its output, where ... is any text."""
    for session in text.replace("\\\n", "").split("$ ")[1:]:
        command, *expected = session.splitlines()
        done = jobs.run(sys.executable, "-m", *shlex.split(command))
        output = done.stdout + done.stderr
        assert done.returncode == ("is wrong" in session), output
        rest = iter(" ".join(line.split()) for line in output.splitlines())
        for line in expected:
            pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
            if line.strip(". "):
                assert any(re.fullmatch(pattern, found) for found in rest), (line, output)


@pytest.mark.slow
def test_the_tutorial(jobs):
    for language, text in blocks("tutorial.md"):
        if language == "python":
            with open(jobs.folder / re.match(r"# (\w+\.py)", text)[1], "a") as file:
                file.write(text)
        elif language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            file = jobs.folder / "mine.py"
            file.write_text(file.read_text().replace(old, new))
        else:
            run_console(jobs, text)
    drawn, stored = jobs.folder / "pipelined.svg", DOCS / "images/pipelined.svg"
    assert drawn.read_bytes() == stored.read_bytes()


def test_the_examples_of_simulating_and_tuning(jobs):
    examples = dict(blocks("simulating.md"))
    run_console(jobs, examples["console"])
    printed = jobs.run(sys.executable, "-c", examples["python"]).stdout
    assert abs(float(printed) - 1023 * (2e-6 + 4096 / 1e10)) < 1e-12
    (text,) = re.findall(r"```json\n(.*?)```", (DOCS / "tuning.md").read_text(), re.S)
    assert tuning.parse(text).winners["8 ranks"]["allreduce"][8192] == "direct_scatter"
