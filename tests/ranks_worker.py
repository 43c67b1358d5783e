"""One rank of a pool in ranks.py. It runs tasks until the tests hang up."""

import os
import pickle
import signal
import sys
from multiprocessing.connection import Client

import roundel
from roundel.launch.join import world as membership
from roundel.launch.start import outcome, pickling


def serve(line, world):
    while True:
        try:
            task = line.recv_bytes()
        except (EOFError, ConnectionError):
            return
        try:
            comm = world.dup()
            fn, args, timeout = pickling.load(pickle.loads(task))
            signal.alarm(int(timeout) + 30)  # ends a stuck rank even if pytest has been killed
            result = pickle.dumps(pickling.dump(fn(comm, *args)), 5)
        except BaseException as error:
            failure = outcome.from_exception(world.rank, error)
            line.send(failure._replace(exception=pickling.dump_exception(error)))
            retire(line, failure.reason)
        line.send(result)
        try:
            comm.close()
            world.barrier()
        except Exception:  # the task caught an error that has spoilt the whole job
            line.send(False)
            retire(line, "can't run another task")
        signal.alarm(0)
        line.send(True)


def retire(line, reason):
    """Release the peers, but stay: mpiexec would kill them before they have reported."""
    membership.fail(reason)
    line.poll(None)
    os._exit(1)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    world = roundel.world()
    with Client(sys.argv[1]) as line:
        line.send((world.rank, world.size))
        serve(line, world)
