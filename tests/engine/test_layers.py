"""The engine's C files lie in layers. This reads who calls whom from the sources."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ENGINE = Path(__file__).parents[2] / "src/roundel/engine"
MAY_USE = {
    "os": [],
    "memory": ["os"],
    "core": ["os", "memory"],
    "routes/shm": ["os", "memory", "core"],
    "routes/gloo": ["os", "memory", "core"],
    "routes/mpi": ["os", "memory", "core"],
}
FUNCTION = re.compile(r"^(?=\w)(static )?[^\n(=]*\b(rd_\w+)\([^;{]*\)\s*\{", re.M)


def code(path):
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)


def names(text):
    return set(re.findall(r"\brd_\w+", text))


def files(pattern):
    return [path for folder in MAY_USE for path in sorted((ENGINE / folder).glob(pattern))]


def folder_of(path):
    return path.parent.relative_to(ENGINE).as_posix()


def inline_functions():
    """The names in each function that a header defines."""
    found = {}
    for path in files("*.h"):
        for text in re.split(r"^static inline ", code(path), flags=re.M)[1:]:
            found[re.search(r"(\w+)\(", text)[1]] = names(
                re.split(r"^}|}\n\n", text, flags=re.M)[0]
            )
    return found


@pytest.fixture(scope="module")
def calls():
    """For each C file, the functions of other files that it uses, with the file of each."""
    homes = {
        name: path
        for path in files("*.c")
        for static, name in FUNCTION.findall(code(path))
        if not static
    }
    inline = inline_functions()
    found = {}
    for path in files("*.c"):
        used = names(code(path))
        while more := {name for outer in used for name in inline.get(outer, ())} - used:
            used |= more
        found[path] = {name: homes[name] for name in used if homes.get(name, path) != path}
    assert found[ENGINE / "core/ready.c"]["rd_send"] == ENGINE / "core/send.c"
    assert "rd_apply_by_layout" in found[ENGINE / "core/ready.c"]  # through an inline function
    return found


def test_every_folder_has_its_layer():
    folders = {folder_of(path) for path in ENGINE.rglob("*.c")}
    assert folders - {"binding", "packing"} == set(MAY_USE)


def test_no_files_call_each_other_in_a_circle(calls):
    try:
        TopologicalSorter({path: set(used.values()) for path, used in calls.items()}).prepare()
    except CycleError as error:
        pytest.fail(" is called by ".join(str(path.relative_to(ENGINE)) for path in error.args[1]))


def test_a_folder_includes_only_those_below_it():
    for path in files("*.[ch]"):
        for name in re.findall(r'#include "(.*)"', code(path)):
            header = ENGINE / (path.parent / name).resolve().relative_to(ENGINE.resolve())
            assert folder_of(header) in [folder_of(path), *MAY_USE[folder_of(path)]], (path, name)


def test_the_core_lies_in_the_order_that_its_header_gives(calls):
    table = (ENGINE / "core/engine.h").read_text().partition("*/")[0]
    order = [ENGINE / "core" / name for name in re.findall(r"\w+\.c\b", table)]
    assert sorted(order) == sorted((ENGINE / "core").glob("*.c"))
    for index, path in enumerate(order):
        assert not {name for name, home in calls[path].items() if home in order[index:]}, path


def test_a_route_calls_the_core_only_through_the_interface(calls):
    upcalls = names(code(ENGINE / "core/route.h"))
    for path, used in calls.items():
        if folder_of(path).startswith("routes/"):
            assert {name for name, home in used.items() if folder_of(home) == "core"} <= upcalls, (
                path
            )


def test_all_that_python_calls_sees_to_the_bindings_lock():
    """binding/threads.h has the rule. A relay keeps no state, and only passes its call on."""
    text = "".join(code(path) for path in (ENGINE / "binding").glob("*.c"))
    called = re.findall(r'"\w+", (?:METHOD\()?(\w+)\)?,\s+(?:METH_|WITH_KEYWORDS)', text)
    called += re.findall(r"\((?:getter|setter|initproc|vectorcallfunc)\)(\w+)", text)
    called += re.findall(r"\.tp_(?:new|finalize|clear) = (?:\(\w+\))?([a-z]\w+)", text)
    assert len(called) > 100
    for name in set(called) - {"relay_call", "look_again"}:
        starts = re.findall(rf"^\w[^\n(]*\b{name}\([^{{;]*\)\s*\{{\s*(\w+)", text, re.M)
        assert starts, name
        assert set(starts) <= {"LOCK_BINDING", "UNLOCK_BINDING"}, name
