"""Read what `roundel run` is to run, in the forms that users of mpiexec type."""

from __future__ import annotations

import os
import re
import sys

from ..launch.start.wire import Program

_PYTHON = re.compile(r"python(3(\.\d+)?)?")
_FLAGS = re.compile(r"-([bBdEIOPqsSuv]*)(?:([WXcm])(.*))?", re.DOTALL)


def read(words: list[str]) -> Program:
    """`words` are as after `python`, or else start with it or with a program on PATH."""
    flags: list[str] = []
    if words and _PYTHON.fullmatch(os.path.basename(words[0])):
        _check_python(words[0])
        words = words[1:]
    while words and words[0].startswith("-"):
        word, *words = words
        if word == "--":
            break
        if word == "-" or not (match := _FLAGS.fullmatch(word)):
            raise ValueError(f"ranks can't be started with python's option {word}")
        plain, letter, value = match.groups()
        flags += [f"-{plain}"] if plain else []
        if letter and not value and words:
            value, *words = words
        elif letter and not value:
            raise ValueError(f"-{letter} needs an argument")
        if letter == "m":
            return Program([value, *words], is_module=True, python_flags=tuple(flags))
        if letter == "c":
            return Program(["-c", *words], code=value, python_flags=tuple(flags))
        flags += [f"-{letter}{value}"] if letter else []
    if not words:
        raise ValueError("name a script, or a module with -m, as in: roundel run -n 4 app.py")
    return Program([_script(words[0]), *words[1:]], python_flags=tuple(flags))


def _check_python(word: str) -> None:
    """Another environment's would have other packages."""
    own = os.path.dirname(sys.executable)
    folder = os.path.realpath(os.path.dirname(word) or own)
    named = os.path.basename(word).removeprefix("python")
    versions = "", "3", f"3.{sys.version_info.minor}"
    if folder != os.path.realpath(own) or named not in versions:
        raise ValueError(
            f"the ranks run {sys.executable}, and not {word}. Use: {word} -m roundel run ..."
        )


def _script(name: str) -> str:
    if os.path.exists(name):
        return name
    import shutil  # only now, since most jobs can start without it

    if not (path := shutil.which(name)):
        raise ValueError(f"there is no file {name!r}, and no such program on PATH")
    with open(path, "rb") as file:
        first, second = file.readline(4096), file.readline(4096)
    # pip goes through sh where Python's path is too long for the first line.
    if not first.startswith(b"#!") or b"python" not in (
        second if second.startswith(b"'''exec'") else first
    ):
        raise ValueError(f"{path} is not a Python script, and ranks run only those")
    return path
