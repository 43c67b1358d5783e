import array
import pickle

import numpy as np
from common import blank, data, failure
from mpi4py import MPI


def ring(comm):
    return (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size


def envelope(status, datatype=MPI.LONG):
    names = {MPI.PROC_NULL: "nobody", MPI.ANY_SOURCE: "any"}
    tag = "any" if status.tag == MPI.ANY_TAG else status.tag
    return names.get(status.source, status.source), tag, status.Get_count(datatype)


def check_send_modes(comm):
    right, left = ring(comm)
    MPI.Attach_buffer(bytearray(10_000))
    for tag, name in enumerate(["Send", "Ssend", "Bsend", "Rsend"]):
        outs, statuses = [blank(4) for _ in range(3)], []
        requests = [
            comm.Irecv(outs[0], left, tag),
            comm.Irecv(outs[1]),
            comm.Recv_init(outs[2], tag=tag),
        ]
        requests[2].Start()
        comm.Barrier()
        getattr(comm, name)(data(comm.rank, 1), right, tag)
        requests.append(getattr(comm, f"I{name.lower()}")(data(comm.rank, 2), right, tag))
        requests.append(getattr(comm, f"{name}_init")(data(comm.rank, 3), dest=right, tag=tag))
        MPI.Prequest(requests[4]).Start()
        MPI.Request.Waitall(requests, statuses)
        assert outs[2].tolist() == [*data(left, 3), -1]
        yield name, outs, list(map(envelope, statuses[:3])), list(map(bool, requests))
        for request in requests:
            request.free()
    yield len(MPI.Detach_buffer())


def check_buffer_specifications(comm):
    right, left = ring(comm)
    x = data(comm.rank, 6, "i")
    for spec in [
        *(x, x.reshape(2, 3).T, array.array("i", x.tolist()), [x.tobytes(), "i"], (x, MPI.INT)),
        *([x, 2], [x, (2, 3)], [x, None, 4, "i4"], [x, (None, 1), MPI.INT], [None, 0, "i"]),
        [x[1:2], 3, MPI.INT],
        [MPI.BOTTOM, 1, MPI.INT.Create_hindexed([2], [MPI.Get_address(x[3:])]).Commit()],
    ]:
        out, status = blank(7, "i"), MPI.Status()
        comm.Sendrecv(spec, right, 3, [out, (6, 1)], left, 3, status)
        yield out, envelope(status, MPI.INT)
    for spec in [[x], [x, -1], [x, (1, 9)], [x[:3], MPI.DOUBLE], [x, "no"], [None, 1, "i"], 7]:
        yield failure(comm.Send, spec, right)


def check_short_message_into_gaps(comm):
    right, left = ring(comm)
    pairs = MPI.LONG.Create_vector(3, 2, 3).Commit()
    out, status = blank(8), MPI.Status()
    request = comm.Irecv([out, 1, pairs], left)
    comm.Send(data(comm.rank, 3), right)
    request.Wait(status)
    assert out.tolist() == [*data(left, 2), -1, data(left, 3)[2], -1, -1, -1, -1]
    yield out, status.Get_elements(pairs), status.Get_count(pairs) == MPI.UNDEFINED
    out = data(comm.rank, 8)
    comm.Sendrecv_replace([out, 1, pairs], right, source=left)
    yield out


def check_probes(comm):
    right, left = ring(comm)
    status = MPI.Status()
    yield comm.Iprobe(tag=1), comm.Improbe(tag=1)
    comm.Barrier()
    sends = [comm.Isend(data(comm.rank, n), right, tag=n) for n in (1, 2, 30_000)]
    comm.Probe(left, 2, status)
    yield envelope(status)
    message = comm.Mprobe(left, MPI.ANY_TAG, status)
    yield envelope(status), comm.Iprobe(left, 1)
    outs = [blank(n) for n in (1, 2, 30_000)]
    comm.Recv(outs[1], left)
    message.Recv(outs[0], status)
    comm.Mprobe().Irecv(outs[2]).Wait()
    MPI.Request.Waitall(sends)
    yield outs[:2], outs[2][::7777], envelope(status), bool(message)


def check_nobody(comm):
    out, status = blank(2), MPI.Status()
    comm.Sendrecv(out, MPI.PROC_NULL, recvbuf=out, source=MPI.PROC_NULL, status=status)
    yield out, envelope(status), comm.recv(source=MPI.PROC_NULL)
    yield comm.Mprobe(MPI.PROC_NULL) == MPI.MESSAGE_NO_PROC, comm.Isend(out, MPI.PROC_NULL).Test()
    MPI.REQUEST_NULL.Wait(status)
    yield envelope(status), MPI.Request.Waitany([MPI.REQUEST_NULL]) == MPI.UNDEFINED


def check_cancel(comm):
    out, status = blank(1), MPI.Status()
    request = comm.Irecv(out, tag=5)
    request.Cancel()
    request.Wait(status)
    yield status.Is_cancelled(), out, bool(request)
    comm.Sendrecv(data(0, 1), comm.rank, 5, out, status=status)
    yield status.Is_cancelled(), out


def check_families_of_waits(comm):
    me, outs = comm.rank, [blank(1) for _ in range(3)]
    requests = [comm.Irecv(out, me, tag) for tag, out in enumerate(outs)]
    family = MPI.Request
    yield family.Testall(requests), family.Testsome(requests), family.Testany(requests)[1]
    comm.Send(data(me, 1), me, 1)
    yield family.Waitany(requests), list(map(bool, requests))
    comm.Send(data(me, 1), me, 2)
    yield family.Waitsome(requests), requests[0].Get_status()
    comm.Send(data(me, 1), me, 0)
    while not family.Testall(requests):
        pass
    yield outs, family.Waitsome(requests), family.Testany(requests)[1]


def check_object_messages(comm):
    right, left = ring(comm)
    status = MPI.Status()
    yield comm.sendrecv({"rank": comm.rank}, right, 4, status=status), envelope(status, MPI.BYTE)
    requests = [comm.irecv(source=left, tag=1), comm.issend([comm.rank], right, 1)]
    yield MPI.Request.waitall(requests)
    sends = [comm.isend(value, right, 2) for value in ("first", "second")]
    comm.probe(left, 2, status)
    raw = bytearray(status.count)
    comm.Recv(raw, left, 2)
    yield pickle.loads(raw), comm.mprobe(left).recv(), MPI.Request.waitall(sends)


def check_errors(comm):
    x = np.zeros(4)
    yield failure(comm.Send, x, comm.size), failure(comm.Send, x, 0, -5)
    yield failure(comm.Bcast, x, comm.size), failure(comm.Allreduce, x, x.copy(), MPI.BAND)
    yield failure(comm.Allreduce, x, np.zeros(3)), failure(comm.Allreduce, x, np.zeros(4, "f"))
    yield failure(comm.Send, [x, MPI.DOUBLE.Create_contiguous(2)], 0), failure(MPI.INT.Free)
    yield failure(MPI.COMM_NULL.Get_rank), failure(MPI.REQUEST_NULL.Cancel)
    request = comm.Isend(x, comm.rank)
    yield failure(comm.Recv, np.zeros(2), comm.rank), request.Wait()
