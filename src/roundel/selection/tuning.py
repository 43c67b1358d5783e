"""The tuning file: a fitted machine, and the algorithms that were measured to win on it.

The process that creates a job reads the file once and hands the text to every rank, so that
they all choose alike even if the file changes meanwhile. Most have no file, so what only a file
needs is imported late.
"""

from __future__ import annotations

import json
import os
import re
import warnings
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import MismatchWarning

if TYPE_CHECKING:
    from ..analysis.simulator.machine import Machine
    from ..schedule import Setting

VERSION = 1
VARIABLE = "ROUNDEL_TUNING"
MAX_TEXT = 32 * 1024 - 1
_MAX_FILE = 1024 * 1024

Winners = dict[str, dict[int, str | None]]
"""By collective: each algorithm, under the block size in bytes from which it wins.
None stands for sizes that were not measured."""


class Tuning:
    """The contents of a tuning file."""

    def __init__(self, machine: Machine, winners: dict[str, Winners] | None = None) -> None:
        self.machine = machine
        self.winners = winners or {}
        """By `placement`, with the latest measurement last."""

    def winner(
        self, collective: str, setting: Setting, nbytes: int | None, commutative: bool
    ) -> str | None:
        """The name of the measured winner, if there is one and this release can run it here.

        `nbytes` is the size of a block, or None where the ranks don't all know it.
        """
        if setting.first_group or not self.winners:
            return None
        by_size = self.winners.get(placement(setting), {}).get(collective, {})
        if nbytes is None:
            starts = [0] if list(by_size) == [0] else []
        else:
            starts = [start for start in by_size if start <= nbytes]
        name = by_size[max(starts)] if starts else None
        if name is None:
            return None
        from ..algorithms import catalog  # here, because a launcher never needs it

        algorithm = catalog(collective).get(name)
        return name if algorithm and not algorithm.unmet(setting, commutative) else None

    def text(self, *, pretty: bool = False) -> str:
        """JSON that `parse` reads back. The compact form is the same for equal tunings."""
        from ..analysis.simulator.machine import given

        content = {"version": VERSION, "machine": given(self.machine), "winners": self.winners}
        if pretty:
            return json.dumps(content, indent=2) + "\n"
        return json.dumps(content, separators=(",", ":"), sort_keys=True)


def placement(setting: Setting) -> str:
    """A name for how many ranks there are, and which of them share a host."""
    numbers: dict[int, int] = {}
    hosts = [numbers.setdefault(host, len(numbers)) for host in setting.hosts or ()]
    if len(numbers) < 2:
        return f"{setting.size} ranks"
    return f"{setting.size} ranks on {len(numbers)} hosts, {zlib.crc32(repr(hosts).encode()):08x}"


def location() -> Path | None:
    """Where the tuning file is or would be, or None if tuning is turned off."""
    chosen = os.environ.get(VARIABLE, "")
    if chosen.strip().lower() == "off":
        return None
    if chosen:
        return Path(chosen).expanduser()
    from platformdirs import user_config_path

    return user_config_path("roundel") / "tuning.json"


def read_text() -> str | None:
    """The user's tuning as compact text, or None if there is none."""
    path = location()
    # A config folder that can't be searched counts as empty, as for a service's user.
    if path is None or not (os.environ.get(VARIABLE) or os.path.exists(path)):
        return None
    return load(path).text()


def load(path: Path) -> Tuning:
    """Read a tuning file. A ValueError names the file and what is wrong with it."""
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_FILE + 1)
        if len(content) > _MAX_FILE:
            raise ValueError("it is larger than 1 MiB")
        tuning = parse(content)
        if len(tuning.text()) > MAX_TEXT:
            raise ValueError("it lists too many winners; the limit is 32 KiB without spaces")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ValueError(
            f"can't use the tuning file {path}: {cause}. "
            f"Correct it, write it anew with `roundel tune`, or set {VARIABLE}=off."
        ) from None
    _mention_unknown_collectives(tuning, path)
    return tuning


def _mention_unknown_collectives(tuning: Tuning, path: Path) -> None:
    """A later release may have more of them, so the file stays usable."""
    if not tuning.winners:
        return
    from ..algorithms.collectives import COLLECTIVES

    for name in sorted({name for table in tuning.winners.values() for name in table}):
        if name not in COLLECTIVES:
            from difflib import get_close_matches

            guess = "".join(f' Is it "{each}"?' for each in get_close_matches(name, COLLECTIVES, 1))
            text = f'the tuning file {path} has winners for "{name}", which is no collective.'
            warnings.warn(text + guess, MismatchWarning, stacklevel=1)


def save(tuning: Tuning, path: Path) -> None:
    """Write a tuning file, so that a job that starts meanwhile reads the old one or the new."""
    path = path.resolve()  # a symbolic link stays one
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "x", encoding="utf-8") as file:
            file.write(tuning.text(pretty=True))
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def parse(text: str | bytes) -> Tuning:
    """The tuning that `text` describes."""
    if not text.strip():
        raise ValueError("it is empty")
    try:
        content = _table(json.loads(text, object_pairs_hook=_without_repeats), "the file")
    except json.JSONDecodeError as error:
        lines = re.split("\r\n?|\n", error.doc[: error.pos])  # `json` counts only line feeds
        where = f"line {len(lines)}, column {len(lines[-1]) + 1}"
        raise ValueError(f"it is not valid JSON at {where} ({error.msg})") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not {error.encoding.upper()} text") from None
    except RecursionError:
        raise ValueError("its brackets nest too deeply") from None
    version = content.get("version")
    if not isinstance(version, int | float) or version is True or not version >= 1:
        raise ValueError(f'it needs a number as its "version", such as {VERSION}')
    if version > VERSION:
        raise ValueError(
            f"it has version {version}, from a newer Roundel, and this one reads version {VERSION}"
        )
    _only(content, ["version", "machine", "winners"], "the file")
    tables = _table(content.get("winners", {}), '"winners"')
    return Tuning(
        _machine(content.get("machine")),
        {name: _winners(name, table) for name, table in tables.items()},
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f'"{key}" is given twice')
        table[key] = value
    return table


def _table(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a table in braces")
    return value


def _only(table: dict[str, Any], known: list[str], what: str) -> None:
    for key in table:
        if key not in known:
            raise ValueError(f'{what} has the unknown key "{key}"; it takes {", ".join(known)}')


def _machine(value: object) -> Machine:
    from dataclasses import fields

    from ..analysis.simulator.machine import Machine

    figures = _table(value, '"machine"')
    _only(figures, [figure.name for figure in fields(Machine)], '"machine"')
    for name in ("latency", "bandwidth"):
        if name not in figures:
            raise ValueError(f'"machine" lacks "{name}"')
    try:
        return Machine(**figures)
    except (TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None


def _winners(name: str, value: object) -> Winners:
    if not re.fullmatch("[1-9][0-9]* ranks( on [0-9]+ hosts, [0-9a-f]{8})?", name):
        raise ValueError(f'"winners" has the key "{name}"; write it like "8 ranks"')
    winners: Winners = {}
    for collective, by_size in _table(value, f'"{name}"').items():
        what = f'"{collective}" of "{name}"'
        winners[collective] = {}
        for size, algorithm in _table(by_size, what).items():
            if not re.fullmatch("0|[1-9][0-9]{0,18}", size) or int(size).bit_count() > 1:
                raise ValueError(f'{what} has the size "{size}"; write 0 or a power of two')
            winners[collective][int(size)] = None if algorithm is None else _name(algorithm, what)
    return winners


def _name(value: object, what: str) -> str:
    """An algorithm's name. It need not be in the catalogue, which differs between releases."""
    if not (isinstance(value, str) and re.fullmatch("[A-Za-z0-9_]+", value.strip())):
        raise ValueError(f"{what} has {value!r} where an algorithm's name belongs")
    return value.strip().lower()
