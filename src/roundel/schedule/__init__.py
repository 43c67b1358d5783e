"""Steps, the builder that writes them, the optimiser, and the flat form that the engine takes."""

from .blocks import INPUT, ONE, OUTPUT, Block, Blocks, Data, Span, aligned, pieces
from .builder import Builder
from .flat import flatten
from .optimise import optimise
from .steps import Kind, Schedule, Scratch, Setting, Side, Step

__all__ = [
    "INPUT",
    "ONE",
    "OUTPUT",
    "Block",
    "Blocks",
    "Builder",
    "Data",
    "Kind",
    "Schedule",
    "Scratch",
    "Setting",
    "Side",
    "Span",
    "Step",
    "aligned",
    "flatten",
    "optimise",
    "pieces",
]
