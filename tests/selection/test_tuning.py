"""The tuning file: where it is, what it accepts, and what it says about the rest."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from roundel import Machine, MismatchWarning
from roundel.runtime.job import limits_for
from roundel.schedule import Setting
from roundel.selection import tuning
from roundel.selection.selector import Selector

APART = Setting(4, hosts=(0, 1, 0, 1))
SAMPLE = tuning.Tuning(
    Machine(1e-6, 5e9, reduce_rate=8e9),
    {
        "4 ranks": {
            "allreduce": {0: "star", 4096: "ring", 65536: "gone", 2**20: None},
            "barrier": {0: "star"},
        },
        "6 ranks": {"allgather": {0: "recursive_doubling"}},
        tuning.placement(APART): {"allreduce": {0: "two_level"}},
    },
)
TEXT = SAMPLE.text(pretty=True)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("ROUNDEL_TUNING", raising=False)
    (tmp_path / "roundel").mkdir()
    return tmp_path / "roundel" / "tuning.json"


@pytest.mark.parametrize(
    ("setting", "nbytes", "commutative", "name"),
    [
        (Setting(4), 0, False, "star"),
        (Setting(4), 4095, True, "star"),
        (Setting(4, hosts=(3, 3, 3, 3)), 4096, True, "ring"),
        (Setting(4), 4096, False, None),
        (Setting(4), 65536, True, None),
        (Setting(4), 2**30, True, None),
        (Setting(4), None, True, None),
        (Setting(5), 8, True, None),
        (Setting(4, first_group=2), 8, True, None),
        (Setting(4, hosts=(7, 2, 7, 2)), 8, True, "two_level"),
        (Setting(4, hosts=(0, 0, 1, 1)), 8, True, None),
    ],
)
def test_a_winner_counts_only_where_it_was_measured_and_can_run(setting, nbytes, commutative, name):
    assert tuning.parse(TEXT).winner("allreduce", setting, nbytes, commutative) == name


def test_selection_takes_the_winner():
    selector = Selector(1.0, tuning.parse(TEXT), limits_for(8))
    assert selector.choose("allreduce", Setting(4), 5000, True).name == "ring"
    assert selector.choose("barrier", Setting(4), None, True).name == "star"
    assert selector.choose("allgather", Setting(6), 8, True).name != "recursive_doubling"


def test_the_variable_names_another_file_or_none(path, monkeypatch):
    assert tuning.read_text() is None
    tuning.save(SAMPLE, path)
    assert tuning.parse(tuning.read_text()).machine == SAMPLE.machine
    monkeypatch.setenv("ROUNDEL_TUNING", "off")
    assert tuning.read_text() is None
    monkeypatch.setenv("ROUNDEL_TUNING", str(path.with_name("other.json")))
    with pytest.raises(ValueError, match=r"other\.json: No such file"):
        tuning.read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_editor_gives_the_same_text(path, encoding, end):
    edited = TEXT.replace("\n", end).replace("  ", "\t").replace('"ring"', '" Ring"')
    path.write_bytes(edited.encode(encoding))
    assert tuning.read_text() == SAMPLE.text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        (TEXT[:60], "not valid JSON at line 5"),
        (TEXT[:60].replace("\n", "\r"), "not valid JSON at line 5"),
        ("\udcff" + TEXT, "byte 0 is not UTF-8"),
        ("[]", "the file must be a table"),
        ("[" * 100_000, "nest too deeply"),
        (" " * 2**21, "larger than 1 MiB"),
        ('{"version": 2, "new": 1}', "version 2, from a newer Roundel"),
        (TEXT.replace('"version": 1', '"version": "1"'), 'number as its "version"'),
        (TEXT.replace('"winners"', '"winers"'), 'unknown key "winers"'),
        (TEXT.replace('"latency"', '"overhead"'), 'lacks "latency"'),
        (TEXT.replace('"reduce_rate"', '"latency"'), '"latency" is given twice'),
        (TEXT.replace("1e-06", "-1"), "latency must be a finite time"),
        (TEXT.replace("1e-06", "NaN"), "latency must be a finite time"),
        (TEXT.replace("1e-06", '"1us"'), "latency must be a number"),
        (TEXT.replace('"6 ranks"', '"six"'), 'write it like "8 ranks"'),
        (TEXT.replace('"4096"', '"4000"'), "write 0 or a power of two"),
        (TEXT.replace('"ring"', '"ring."'), "'ring.' where an algorithm's name belongs"),
        (TEXT.replace('"ring"', "7"), "7 where an algorithm's name belongs"),
        (TEXT.replace('"ring"', json.dumps("x" * 40_000)), "the limit is 32 KiB"),
    ],
    ids=lambda value: value[:20].encode("ascii", "replace").decode(),
)
def test_a_bad_file_is_named_with_its_cause(path, content, cause):
    path.write_bytes(content.encode(errors="surrogateescape"))
    with pytest.raises(ValueError) as caught:
        tuning.read_text()
    assert str(path) in str(caught.value) and cause in str(caught.value)


def test_saving_replaces_the_file_whole_and_keeps_a_link(path):
    target = path.with_name("real.json")
    target.write_text("old")
    target.chmod(0o640)
    path.symlink_to(target)
    with open(path) as reader:
        tuning.save(SAMPLE, path)
        assert reader.read() == "old"
    assert path.is_symlink() and target.read_text() == TEXT
    assert target.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(path.parent)) == ["real.json", "tuning.json"]


def test_a_launcher_reads_it_without_numpy(path):
    path.write_text(TEXT)
    code = "import sys, roundel.selection.tuning as t\n"
    code += "assert t.read_text() and 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_a_misspelt_collective_is_named_and_the_file_still_opens(path):
    path.write_text(TEXT.replace('"allgather"', '"allgahter"'))
    with pytest.warns(
        MismatchWarning, match='"allgahter", which is no collective. Is it "allgather'
    ):
        assert tuning.load(path).winner("allreduce", Setting(4), 0, True) == "star"


def test_a_file_that_the_first_release_wrote_opens_whole():
    text = Path(__file__).with_name("tuning-0.1.0.json").read_text()
    stored, found = json.loads(text), tuning.parse(text)
    assert {name: getattr(found.machine, name) for name in stored["machine"]} == stored["machine"]
    for collective, winners in stored["winners"]["2 ranks"].items():
        for nbytes, name in winners.items():
            assert found.winner(collective, Setting(2), int(nbytes), True) == name
