"""Time roundel.Team, roundel.run and roundel.join, beside multiprocessing.Pool and joblib.

    python benchmarks/teams.py [--ranks 2] [--mib 256] [--repeats 5]

Every pool is warm, except in `roundel.run`, which starts its ranks at each call. The contenders
take turns, and each figure is a median. Whoever receives an array reads all of it.
"""

import argparse
import multiprocessing
import statistics
import time

import figures
import joblib
import numpy as np

import roundel
from roundel.measure.units import format_seconds


def nothing(comm):
    pass


def total(comm, x):
    return x.sum()


def make(comm, count):
    return np.ones(count)


def attend(ticket, rank):
    came = time.monotonic()
    with roundel.join(ticket, rank):
        return came, time.monotonic()


def medians(contenders, work, repeats):
    times = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, call in contenders.items():
            times[name] += work(call)
    return {name: statistics.median(each) for name, each in times.items()}


def timed(action, count=1):
    for _ in range(count):
        began = time.perf_counter()
        action()
        yield time.perf_counter() - began


def joining(pool, ranks):
    """From the last worker's call of `join` until the last is inside its block."""
    ticket = roundel.invite(ranks)
    came, met = zip(*pool.starmap(attend, [(ticket, r) for r in range(ranks)], 1), strict=True)
    return max(met) - max(came)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--mib", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=5)
    figures.add_option(parser)
    args = parser.parse_args()
    ranks, count = args.ranks, args.mib << 17
    with multiprocessing.Pool(ranks) as pool, roundel.Team(ranks) as team:
        parallel = joblib.Parallel(ranks, batch_size=1)

        def once(fn, *a):
            return roundel.run(fn, ranks, a)

        contenders = {
            "`Team.run`": lambda fn, *a: team.run(fn, a),
            "`roundel.run`": once,
            "`multiprocessing.Pool`": lambda fn, *a: pool.starmap(fn, [(None, *a)] * ranks, 1),
            "joblib": lambda fn, *a: parallel(joblib.delayed(fn)(None, *a) for _ in range(ranks)),
        }

        def empty(call):
            return timed(lambda: call(nothing), 1 if call is once else 50)

        def send(call):
            x = np.ones(count)  # a new one, since joblib would keep the file of an old one
            return timed(lambda: np.testing.assert_equal(call(total, x), [count] * ranks))

        def fetch(call):
            share = count // ranks
            return timed(lambda: [x.sum() for x in call(make, share)])

        medians(contenders, empty, 1)
        rows = {
            "An empty function": medians(contenders, empty, args.repeats),
            f"{args.mib} MiB to every rank": medians(contenders, send, args.repeats),
            f"{args.mib} MiB back, in equal shares": medians(contenders, fetch, args.repeats),
        }
        joins = [joining(pool, ranks) for _ in range(201)][1:]
    found = [
        figures.Figure(group, name, 0, rival.strip("`"), row[ours], row[rival])
        for group, ours in (("team", "`Team.run`"), ("run", "`roundel.run`"))
        for name, row in rows.items()
        for rival in ("`multiprocessing.Pool`", "joblib")
    ]
    lines = [[name, *map(format_seconds, row.values())] for name, row in rows.items()]
    typical, worst = map(format_seconds, (statistics.median(joins), max(joins)))
    text = figures.table(["Task", *contenders], lines) + (
        f"\n\n`roundel.join` takes {typical} once all workers are there, "
        f"and at most {worst} in 200 meetings."
    )
    figures.report(args.json, text, found, [f"joblib {joblib.__version__}"])


if __name__ == "__main__":
    main()
