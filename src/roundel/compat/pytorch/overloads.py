"""PyTorch's `ProcessGroup` also takes short forms, as in `group.broadcast(tensor, 0)`."""

from __future__ import annotations

from typing import Any

from torch import Tensor

# The options that the short forms spell out, in their order.
_OPTIONS = {"root": "rootRank", "op": "reduceOp", "timeout": "timeout"}


def in_full(
    kind: type, depths: tuple[int, ...], args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, ...]:
    """The operands, each in `depths` lists, and then options of this `kind`."""
    options = keywords.pop("opts", None)
    settings = {name: keywords.pop(name) for name in _OPTIONS if name in keywords}
    order = sorted(keywords, key=lambda name: ("split" in name, not name.startswith("output")))
    given = [*args, *(keywords[name] for name in order)]
    operands, rest = given[: len(depths)], given[len(depths) :]
    if rest and isinstance(rest[0], kind):
        options = rest.pop(0)
    options = options or kind()
    names = [name for name, field in _OPTIONS.items() if hasattr(options, field)]
    if len(operands) < len(depths) or len(rest) > len(names):
        raise TypeError(f"expected {len(depths)} operands, and then a {kind.__name__}")
    for name, value in [*zip(names, rest, strict=False), *settings.items()]:
        if value is not None:
            setattr(options, _OPTIONS[name], value)
    return (*map(_nested, operands, depths), options)


def _nested(operand: Any, depth: int) -> Any:
    if depth and isinstance(operand, Tensor):
        operand = [operand]
    if depth == 2 and operand and isinstance(operand[0], Tensor):
        operand = [operand]
    return operand
