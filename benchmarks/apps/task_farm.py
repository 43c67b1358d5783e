"""Rank 0 hands tasks to whichever rank is free. Tasks and answers are dicts.

A task integrates a sine wave by the midpoint rule.
"""

import numpy as np

SIZES = (1_000, 100_000)
TASKS = 200


def title(points):
    return f"task farm, {TASKS} integrals of {points:,} points"


def problem(rank, ranks, points):
    rates = np.linspace(1, 5, TASKS)
    tasks = [{"id": i, "rate": rate, "points": points} for i, rate in enumerate(rates.tolist())]

    def check(areas):
        if rank == 0:
            np.testing.assert_allclose(areas, (1 - np.cos(rates)) / rates, atol=1 / points**2)

    return tasks, check


def _work(task):
    places = (np.arange(task["points"]) + 0.5) / task["points"]
    return {"id": task["id"], "area": float(np.sin(task["rate"] * places).mean())}


def on_roundel(comm, tasks):
    if comm.rank:
        while task := comm.objects.recv(0):
            comm.objects.send(_work(task), 0)
        return None
    waiting, areas = iter(tasks), [np.nan] * len(tasks)
    for worker in range(1, comm.size):
        comm.objects.send(next(waiting, None), worker)
    for _ in tasks:
        worker = comm.objects.probe().source
        answer = comm.objects.recv(worker)
        comm.objects.send(next(waiting, None), worker)
        areas[answer["id"]] = answer["area"]
    return areas


def on_mpi4py(MPI, tasks):
    comm = MPI.COMM_WORLD
    if comm.rank:
        while task := comm.recv(source=0):
            comm.send(_work(task), 0)
        return None
    waiting, areas, status = iter(tasks), [np.nan] * len(tasks), MPI.Status()
    for worker in range(1, comm.size):
        comm.send(next(waiting, None), worker)
    for _ in tasks:
        answer = comm.recv(source=MPI.ANY_SOURCE, status=status)
        comm.send(next(waiting, None), status.Get_source())
        areas[answer["id"]] = answer["area"]
    return areas


ON_MPI4PY = [on_mpi4py]
