/* Send a message: eagerly, or by a rendezvous. */
#include "engine.h"

enum { MAPPED_FROM = 8 << 10 }; /* from here on, reading mapped memory beats copying it twice */

void rd_sign(rd_packet *packet, const rd_task *task)
{
    const rd_op *op = task->op;
    int32_t rank = op->context->rank;
    packet->context = op->context->id;
    packet->number = op->program ? op->number << 16 | op->run : RD_POINT_TO_POINT | (uint32_t)rank;
    packet->signature = op->signature->hash;
    packet->extent = op->extent | (uint64_t)op->remarks.sent << RD_REMARK_AT;
    packet->address =
        op->program ? rd_address(rank, task->step->ordinal) : (uint32_t)task->step->ordinal;
}

static uint64_t key_of(const rd_task *task)
{
    const rd_pull_ops *pull = task->link->route->pull;
    return pull && task->length ? pull->expose(task) : 0;
}

static void finish_send(rd_task *task)
{
    if (task->link->route->finish_send)
        task->link->route->finish_send(task);
    else
        rd_task_finish(task);
}

/* ---- The first packet */

static bool fits_one_packet(const rd_task *task)
{
    return task->length <= task->link->route->max_payload;
}

static bool suits_eager(const rd_task *task)
{
    if (!fits_one_packet(task) || task->op->flags & RD_SYNCHRONOUS)
        return false;
    return task->length < MAPPED_FROM || !task->op->program || !(key_of(task) & RD_MAPPED);
}

static bool has_credit(const rd_task *task)
{
    return task->link->credit >= (int64_t)(task->length + RD_EAGER_OVERHEAD);
}

static bool send_eager_packet(rd_task *task)
{
    rd_link *link = task->link;
    rd_packet *packet = rd_link_reserve(link, RD_EAGER, &task->cursors[RD_LEFT], task->length);
    if (!packet)
        return false;
    rd_sign(packet, task);
    rd_link_commit(link, packet, RD_EAGER, task->length);
    return true;
}

static bool send_eagerly(rd_task *task)
{
    rd_link *link = task->link;
    if (link->route->send_eager && link->route->send_eager(task))
        link->engine->activity++;
    else if (!send_eager_packet(task))
        return false;
    link->credit -= (int64_t)(task->length + RD_EAGER_OVERHEAD);
    finish_send(task);
    return true;
}

static bool announce(rd_task *task)
{
    rd_link *link = task->link;
    rd_packet *packet = rd_link_reserve(link, RD_ANNOUNCE, NULL, 0);
    if (!packet)
        return false;
    packet->key = key_of(task);
    packet->length = task->length;
    rd_begin_rendezvous(task, packet->id = link->next_id++);
    rd_sign(packet, task);
    rd_link_commit(link, packet, RD_ANNOUNCE, 0);
    task->state = RD_ANNOUNCED;
    rd_list_remove(&task->node);
    rd_expect(task, true);
    return true;
}

/* Without credit even a short message takes the rendezvous. That holds back a sender that runs
 * ahead, and yet no message waits for another. */
bool rd_begin_send(rd_task *task)
{
    const rd_op *op = task->op;
    return (!op->annex || rd_link_annex(task->link, op->signature, op->annex)) &&
           rd_link_define(task->link, op->signature) &&
           (suits_eager(task) && has_credit(task) ? send_eagerly(task) : announce(task));
}

/* Whatever blocks they name, the empty messages of a call are all the same. */
static bool may_be_published(const rd_task *task)
{
    return task->step->readers || (!task->length && !task->offered && task->op->task_count > 4);
}

static bool publish(rd_task *first)
{
    const rd_engine *engine = first->link->engine;
    const rd_route *route = engine->links[engine->rank].route;
    return route->publish && route->publish(first);
}

void rd_send(rd_task *task)
{
    rd_link *link = task->link;
    if (may_be_published(task) && publish(task))
        return;
    if (task->length >= MAPPED_FROM && !task->key && link->route->pull)
        link->route->pull->stage(task);
    /* The outbox is flushed after a poll, which may bring the credit that is missing. */
    bool short_of_credit = !has_credit(task) && fits_one_packet(task);
    if (short_of_credit || !rd_list_empty(&link->outbox) || !rd_begin_send(task))
        rd_enqueue(task, RD_UNSENT, &link->outbox);
}

bool rd_send_to_nobody(rd_task *task)
{
    if (task->state >= RD_LEAVING || !suits_eager(task) || !has_credit(task))
        return false;
    task->link->credit -= (int64_t)(task->length + RD_EAGER_OVERHEAD);
    rd_task_finish(task);
    return true;
}

/* ---- The rest of a rendezvous */

void rd_handle_answer(rd_link *link, const rd_packet *packet)
{
    rd_task *task = rd_find_task(link, RD_SEND, packet->id);
    task = task && task->state == RD_ANNOUNCED ? task : NULL;
    if (packet->kind == RD_ASK_DIRECT) {
        if (task)
            task->state = RD_DIRECT;
        link->route->direct->send(link, task, packet->direct_tag);
        return;
    }
    if (!task || packet->length > task->length || packet->length < task->done)
        return; /* it was aborted, and the peer hears of that */
    if (packet->kind == RD_DONE) {
        rd_task_finish(task);
    } else {
        rd_cursor_skip(&task->cursors[RD_LEFT], packet->length - task->done);
        task->done = packet->length;
        rd_enqueue(task, RD_STREAMING, &link->streaming);
    }
}

/* Fragments are of equal size, so that a buffer which goes back and forth is always as full. */
size_t rd_fragment_size(const rd_task *task, size_t limit)
{
    size_t left = task->length - task->done, packets = (left + limit - 1) / limit;
    return rd_min(rd_lines((left + packets - 1) / packets), left);
}

void rd_commit_fragment(rd_task *task, rd_packet *packet, size_t size)
{
    packet->id = task->id;
    rd_link_commit(task->link, packet, RD_DATA, size);
    rd_wake_peers(task->link->engine);
    if ((task->done += size) == task->length)
        finish_send(task);
}

bool rd_send_fragment(rd_task *task)
{
    rd_link *link = task->link;
    const rd_route *route = link->route;
    size_t limit = route->fragment_limit ? route->fragment_limit(link) : route->max_payload;
    if (!limit)
        return false;
    size_t size = rd_fragment_size(task, limit);
    rd_packet *packet = rd_link_reserve(link, RD_DATA, &task->cursors[RD_LEFT], size);
    if (packet)
        rd_commit_fragment(task, packet, size);
    return packet;
}
