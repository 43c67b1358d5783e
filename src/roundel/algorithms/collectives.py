"""What each collective takes and must deliver, inside one group and between two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..schedule import Setting, Side

Sources = tuple[Sequence[int], int]
"""The ranks whose input makes up an output block, in operand order, and which block of it."""


class Collective(NamedTuple):
    """A collective, defined by its result."""

    name: str
    sides: Callable[[Setting, int], tuple[Side, Side]]
    """The input and the output of a rank."""
    delivers: Callable[[Setting, int, int], Sources]
    """What an output block of a rank must hold."""
    shifts: Callable[[Setting, int], Sequence[int]] = lambda setting, rank: ()
    """The in-place forms of a rank, as values of `Schedule.shift`."""
    rooted: bool = False
    reduces: bool = False
    one_buffer: bool = False
    """The input and the output are the same block, which only the root starts with."""


NOTHING = Side(0, held=False)


def _place(setting: Setting, rank: int) -> int:
    """The number of `rank` inside its own group."""
    return rank - setting.group(rank).start


def _own(setting: Setting, rank: int, blocks: int) -> Side:
    """Equal blocks, as long as those that this rank's group sends."""
    return Side(blocks, setting.group(rank).start)


def _theirs(setting: Setting, rank: int) -> Side:
    """One block from each partner, as long as those that the partners send."""
    partners = setting.partners(rank)
    return Side(len(partners), partners.start)


def _uneven(ranks: range) -> Side:
    """One block for each of `ranks`, each of its own length."""
    return Side(len(ranks), ranks.start, 1)


def _alltoall(setting: Setting, rank: int) -> tuple[Side, Side]:
    return _own(setting, rank, len(setting.partners(rank))), _theirs(setting, rank)


def _alltoallv(setting: Setting, rank: int) -> tuple[Side, Side]:
    # The block from rank a to rank b has the label a * size + b. In place, that block and the
    # one from b to a share memory, so they are equally long as well.
    partners, size = setting.partners(rank), setting.size
    return (
        Side(len(partners), rank * size + partners.start, 1),
        Side(len(partners), partners.start * size + rank, size),
    )


def _reduce_scatter(setting: Setting, rank: int) -> tuple[Side, Side]:
    partners = setting.partners(rank)
    return Side(len(partners), partners.start), _own(setting, rank, 1)


def _rooted(
    spread: Callable[[Setting], Side], single: Callable[[int], Side], *, to_root: bool
) -> Callable[[Setting, int], tuple[Side, Side]]:
    """Sides where the root holds `spread`, and each of its partners holds `single`."""

    def sides(setting: Setting, rank: int) -> tuple[Side, Side]:
        mine = single(rank) if rank in setting.partners(setting.root) else NOTHING
        roots = spread(setting)
        if rank != setting.root:
            # Scratch can stand in only where this rank knows how long the blocks are.
            roots = roots._replace(held=False) if mine.held and not roots.stride else NOTHING
        return (mine, roots) if to_root else (roots, mine)

    return sides


def _even_at_root(setting: Setting) -> Side:
    return Side(len(setting.partners(setting.root)))


def _uneven_at_root(setting: Setting) -> Side:
    return _uneven(setting.partners(setting.root))


def _bcast(setting: Setting, rank: int) -> tuple[Side, Side]:
    takes_part = rank == setting.root or rank in setting.partners(setting.root)
    return NOTHING, Side(1) if takes_part else NOTHING


def _transposed(setting: Setting, rank: int, block: int) -> Sources:
    return [setting.partners(rank)[block]], _place(setting, rank)


def _gathered(setting: Setting, rank: int, block: int) -> Sources:
    return [setting.partners(rank)[block]], 0


def _scattered(setting: Setting, rank: int, block: int) -> Sources:
    return [setting.root], _place(setting, rank)


def _reduced(setting: Setting, rank: int, block: int) -> Sources:
    return setting.partners(rank), 0


def _reduced_share(setting: Setting, rank: int, block: int) -> Sources:
    return setting.partners(rank), _place(setting, rank)


def _same_array(setting: Setting, rank: int) -> Sequence[int]:
    return (0,)


def _own_block_of_output(setting: Setting, rank: int) -> Sequence[int]:
    return (rank,)


def _at_root(shift: Callable[[int], Sequence[int]]) -> Callable[[Setting, int], Sequence[int]]:
    return lambda setting, rank: shift(rank) if rank == setting.root else ()


_ALL = [
    Collective("alltoall", _alltoall, _transposed, _same_array),
    Collective("alltoallv", _alltoallv, _transposed, _same_array),
    Collective(
        "allgather",
        lambda setting, rank: (_own(setting, rank, 1), _theirs(setting, rank)),
        _gathered,
        _own_block_of_output,
    ),
    Collective(
        "allgatherv",
        lambda setting, rank: (Side(1, rank), _uneven(setting.partners(rank))),
        _gathered,
        _own_block_of_output,
    ),
    Collective(
        "reduce_scatter",
        _reduce_scatter,
        _reduced_share,
        lambda setting, rank: (0, -rank),
        reduces=True,
    ),
    Collective(
        "reduce_scatterv",
        lambda setting, rank: (_uneven(setting.partners(rank)), Side(1, rank)),
        _reduced_share,
        lambda setting, rank: (-rank,),
        reduces=True,
    ),
    Collective(
        "allreduce", lambda setting, rank: (Side(1), Side(1)), _reduced, _same_array, reduces=True
    ),
    Collective(
        "reduce",
        _rooted(lambda setting: Side(1), lambda rank: Side(1), to_root=True),
        _reduced,
        _at_root(lambda rank: (0,)),
        rooted=True,
        reduces=True,
    ),
    Collective(
        "scan",
        lambda setting, rank: (Side(1), Side(1)),
        lambda setting, rank, block: (range(rank + 1), 0),
        _same_array,
        reduces=True,
    ),
    Collective(
        "exscan",
        lambda setting, rank: (Side(1), Side(1, held=rank > 0)),
        lambda setting, rank, block: (range(rank), 0),
        lambda setting, rank: (0,) if rank else (),
        reduces=True,
    ),
    Collective(
        "gather",
        _rooted(_even_at_root, lambda rank: Side(1), to_root=True),
        _gathered,
        _at_root(lambda rank: (rank,)),
        rooted=True,
    ),
    Collective(
        "gatherv",
        _rooted(_uneven_at_root, lambda rank: Side(1, rank), to_root=True),
        _gathered,
        _at_root(lambda rank: (rank,)),
        rooted=True,
    ),
    Collective(
        "scatter",
        _rooted(_even_at_root, lambda rank: Side(1), to_root=False),
        _scattered,
        _at_root(lambda rank: (0, -rank)),
        rooted=True,
    ),
    Collective(
        "scatterv",
        _rooted(_uneven_at_root, lambda rank: Side(1, rank), to_root=False),
        _scattered,
        _at_root(lambda rank: (-rank,)),
        rooted=True,
    ),
    Collective(
        "bcast",
        _bcast,
        lambda setting, rank, block: ([setting.root], 0),
        rooted=True,
        one_buffer=True,
    ),
    Collective(
        "barrier", lambda setting, rank: (NOTHING, NOTHING), lambda setting, rank, block: ((), 0)
    ),
]

COLLECTIVES = {collective.name: collective for collective in _ALL}


def named(name: str) -> Collective:
    """The collective called `name`."""
    if not isinstance(name, str) or name not in COLLECTIVES:
        raise ValueError(f"there is no collective {name!r}; try {', '.join(COLLECTIVES)}")
    return COLLECTIVES[name]
