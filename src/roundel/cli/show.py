"""`roundel show`: print or draw an algorithm's schedule."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..algorithms.loading import load_algorithm
from ..analysis.simulator.predict import setting_for
from ..analysis.views import draw
from ..analysis.views.flow import follow
from ..analysis.views.listing import by_round, heading
from .options import add_machine_options, machine_from
from .outputs import check_writable
from .quantities import parse_rank_count, parse_size


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("collective", help="such as alltoall")
    parser.add_argument("algorithm", help="a name from `roundel list`, or FILE.py:function")
    parser.add_argument(
        "-n", "--ranks", type=parse_rank_count, default=8, metavar="N", help="default: 8"
    )
    parser.add_argument("--root", type=int, default=0, metavar="RANK", help="default: 0")
    parser.add_argument(
        "--size", type=parse_size, default=draw.NBYTES, help="of a block in a picture; default: 4k"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE.svg", help="draw ranks against time"
    )
    add_machine_options(parser, "the picture's own")


def main(args: Namespace) -> None:
    if args.output and args.output.suffix.lower() != ".svg":
        raise ValueError(f"the picture is SVG, so its name must end in .svg, unlike {args.output}")
    algorithm = load_algorithm(args.collective, args.algorithm)
    machine = machine_from(args, lambda: draw.MACHINE)
    setting = setting_for(args.ranks, machine, args.root)
    if args.output:
        check_writable(args.output)
        args.output.write_text(draw.svg(algorithm, setting, args.size, machine), encoding="utf-8")
        print(f"wrote {args.output}")
    else:
        moves = follow(algorithm, setting, args.size, machine)
        print(heading(algorithm, setting, moves), *by_round(moves), sep="\n")
