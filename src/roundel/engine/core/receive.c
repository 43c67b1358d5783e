/* Receive a message that has been matched. */
#include "apply.h"

static void fuse_if_possible(rd_task *task)
{
    if (task->step->fused < 0)
        return;
    rd_task *user = &task->op->tasks[task->step->fused];
    if (user->waits == 1 && (user->step->kind == RD_COPY || task->op->reducer.loop))
        task->fused = user;
}

void rd_deliver(rd_task *task, const char *bytes, size_t count)
{
    if (task->fused)
        rd_task_apply(task->fused, count, bytes, task->step->incoming);
    else
        rd_task_apply(task, count, bytes, RD_LEFT);
    task->done += count;
}

bool rd_try_answer(rd_task *task)
{
    rd_link *link = task->link;
    const rd_direct_ops *direct = link->route->direct;
    enum rd_packet_kind kind = task->state == RD_ANSWERING ? RD_DONE : RD_ASK;
    rd_packet *packet = rd_link_reserve(link, kind, NULL, 0);
    if (!packet)
        return false;
    if (kind == RD_ASK && direct && !task->fused && (packet->direct_tag = direct->receive(task)))
        kind = RD_ASK_DIRECT;
    packet->id = task->id;
    packet->length = task->done;
    rd_link_commit(link, packet, kind, 0);
    if (kind == RD_DONE)
        rd_task_finish(task);
    else
        rd_enqueue(task, kind == RD_ASK ? RD_RECEIVING : RD_DIRECT, &link->receiving);
    return true;
}

/* A receive ends only once its DONE is out, so that no sender waits for our next call. */
static void answer(rd_task *task, enum rd_task_state state)
{
    rd_enqueue(task, state, &task->link->outbox);
    rd_try_answer(task);
}

static void accept_rendezvous(rd_task *task, const rd_packet *packet)
{
    const rd_route *route = task->link->route;
    if (!route->direct || task->length < route->direct->shortest)
        fuse_if_possible(task);
    rd_begin_rendezvous(task, packet->id);
    task->key = packet->key;
    rd_expect(task, true);
    if (!task->length)
        answer(task, RD_ANSWERING);
    else if (task->key && route->pull->choose(task))
        rd_enqueue(task, RD_PULLING, &task->link->engine->ready.pulls);
    else
        answer(task, RD_ASKING);
}

void rd_accept(rd_task *task, const rd_packet *packet, const char *payload)
{
    if (packet->kind != RD_EAGER) {
        accept_rendezvous(task, packet);
        return;
    }
    fuse_if_possible(task);
    rd_deliver(task, payload, task->length);
    rd_task_finish(task);
}

void rd_pull_slice(rd_task *task)
{
    if (!task->done)
        fuse_if_possible(task);
    enum rd_pull_result result = task->link->route->pull->read_slice(task);
    if (result == RD_TORN) {
        rd_fault fault = rd_fault_of(RD_GAVE_UP, task->link->rank);
        rd_op_fail(task->op, &fault);
    } else if (result == RD_UNREADABLE) {
        answer(task, RD_ASKING);
    } else if (task->done == task->length) {
        answer(task, RD_ANSWERING);
    }
}

rd_task *rd_fragment_receiver(rd_link *link, const rd_packet *packet)
{
    rd_task *task = rd_find_task(link, RD_RECV, packet->id);
    bool fits = task && task->state == RD_RECEIVING && packet->size <= task->length - task->done;
    return fits ? task : NULL;
}

void rd_handle_fragment(rd_link *link, const rd_packet *packet, const char *payload)
{
    rd_task *task = rd_fragment_receiver(link, packet);
    if (!task)
        return;
    rd_deliver(task, payload, packet->size);
    if (task->done == task->length)
        rd_task_finish(task);
}
