/* Carry one message from a send to its receive. packet.h has the protocol. */
#include <stdlib.h>
#include <string.h>

#include "apply.h"

enum {
    HELD_MESSAGE = 128,      /* what holding a message costs its receiver, beside the payload */
    READ_IN_PLACE = 8 << 10, /* from here on, reading a shared array beats copying it twice */
};

void rd_expect(rd_task *task, bool expecting)
{
    if (task->expecting == expecting)
        return;
    task->expecting = expecting;
    int change = expecting ? 1 : -1;
    if (!task->link) {
        task->op->context->engine->wildcards += change;
        return;
    }
    task->link->expected += change;
    if (expecting)
        rd_link_activate(task->link);
}

rd_task *rd_find_task(rd_node *list, uint32_t id)
{
    RD_EACH(rd_task, task, list, node)
        if (task->id == id && task->state != RD_UNSENT)
            return task;
    return NULL;
}

static void queue(rd_task *task, enum rd_task_state state, rd_node *list)
{
    task->state = (uint8_t)state;
    rd_list_move(list, &task->node);
    rd_link_activate(task->link);
}

/* ---- Sending */

void rd_sign(rd_packet *packet, const rd_task *task)
{
    const rd_op *op = task->op;
    int32_t rank = op->context->rank;
    packet->context = op->context->id;
    packet->number = op->program ? op->number << 16 | op->run : RD_POINT_TO_POINT | (uint32_t)rank;
    packet->signature = op->signature->hash;
    packet->extent = op->extent;
    packet->address =
        op->program ? rd_address(rank, task->step->ordinal) : (uint32_t)task->step->ordinal;
}

static bool suits_eager(const rd_task *task)
{
    const rd_link *link = task->link;
    if (task->length > link->cell || task->op->flags & RD_SYNCHRONOUS)
        return false;
    return task->length < READ_IN_PLACE || !task->op->program || !(rd_place_of(task) & RD_SHARED);
}

static bool has_credit(const rd_task *task)
{
    return task->link->credit >= (int64_t)(task->length + HELD_MESSAGE);
}

void rd_finish_send(rd_task *task)
{
    rd_route *route = task->link->engine->route;
    if (task->link->place < 0)
        route->finish_send(route, task);
    else
        rd_task_finish(task);
}

static bool send_eagerly(rd_task *task)
{
    char *payload;
    rd_packet *packet = rd_link_reserve(task->link, RD_EAGER, task->length, &payload);
    if (!packet)
        return false;
    rd_fill(task->link, &task->cursors[RD_LEFT], payload, task->length);
    rd_sign(packet, task);
    rd_link_commit(task->link, packet, RD_EAGER, task->length);
    task->link->credit -= (int64_t)(task->length + HELD_MESSAGE);
    rd_finish_send(task);
    return true;
}

static bool announce(rd_task *task)
{
    rd_link *link = task->link;
    char *payload;
    rd_packet *packet = rd_link_reserve(link, RD_ANNOUNCE, 0, &payload);
    if (!packet)
        return false;
    packet->place = rd_place_of(task);
    packet->length = task->length;
    packet->id = task->id = link->next_id++;
    rd_sign(packet, task);
    rd_link_commit(link, packet, RD_ANNOUNCE, 0);
    queue(task, RD_ANNOUNCED, &link->announced);
    rd_expect(task, true);
    return true;
}

/* Without credit even a short message is only announced. That holds back a sender that runs
 * ahead, and yet no message waits for another. */
static bool begin(rd_task *task)
{
    return rd_link_define(task->link, task->op->signature) &&
           (suits_eager(task) && has_credit(task) ? send_eagerly(task) : announce(task));
}

void rd_send(rd_task *task)
{
    rd_link *link = task->link;
    if (task->length >= READ_IN_PLACE && !task->place)
        rd_shelve(task);
    /* The outbox is flushed after a poll, which may bring the credit that is missing. */
    bool short_of_credit = !has_credit(task) && task->length <= link->cell;
    if (short_of_credit || !rd_list_empty(&link->outbox) || !begin(task))
        queue(task, RD_UNSENT, &link->outbox);
}

static void handle_ask(rd_link *link, const rd_packet *packet)
{
    rd_task *task = rd_find_task(&link->announced, packet->id);
    if (packet->kind == RD_ASK_DIRECT) {
        if (task)
            task->state = RD_DIRECT;
        link->engine->route->send_direct(link->engine->route, link, task, packet->place);
        return;
    }
    if (!task || packet->length > task->length || packet->length < task->done)
        return; /* it was aborted, and the peer hears of that */
    if (packet->kind == RD_DONE) {
        rd_task_finish(task);
    } else {
        rd_cursor_skip(&task->cursors[RD_LEFT], packet->length - task->done);
        task->done = packet->length;
        queue(task, RD_STREAMING, &link->streaming);
    }
}

/* ---- Receiving */

void rd_release_credit(rd_link *link, const rd_packet *packet)
{
    if (packet->kind != RD_EAGER)
        return;
    link->owed += (int64_t)(rd_payload_size(packet) + HELD_MESSAGE);
    if (link->owed >= link->engine->window / 4) {
        rd_link_note(link, &(rd_packet){.kind = RD_CREDIT, .length = (uint64_t)link->owed}, NULL,
                     0);
        link->owed = 0;
    }
}

void rd_deliver(rd_task *task, const char *bytes, size_t count)
{
    if (task->fused)
        rd_task_apply(task->fused, count, bytes, task->step->incoming);
    else
        rd_task_apply(task, count, bytes, RD_LEFT);
    task->done += count;
}

static bool try_answer(rd_task *task)
{
    rd_link *link = task->link;
    rd_route *route = link->engine->route;
    enum rd_packet_kind kind = task->state == RD_ANSWERING ? RD_DONE : RD_ASK;
    char *payload;
    rd_packet *packet = rd_link_reserve(link, kind, 0, &payload);
    if (!packet)
        return false;
    if (kind == RD_ASK && link->place < 0 && !task->fused && route->receive_direct(route, task))
        kind = RD_ASK_DIRECT;
    packet->id = task->id;
    packet->length = task->done;
    packet->place = task->place;
    rd_link_commit(link, packet, kind, 0);
    if (kind == RD_DONE)
        rd_task_finish(task);
    else
        queue(task, kind == RD_ASK ? RD_RECEIVING : RD_DIRECT, &link->receiving);
    return true;
}

/* A receive ends only once its DONE is out, so that no sender waits for our next call. */
void rd_answer(rd_task *task, enum rd_task_state state)
{
    queue(task, state, &task->link->outbox);
    try_answer(task);
}

void rd_fuse_if_possible(rd_task *task)
{
    if (task->step->fused < 0)
        return;
    rd_task *user = &task->op->tasks[task->step->fused];
    if (user->waits == 1 && (user->step->kind == RD_COPY || task->op->reducer.loop))
        task->fused = user;
}

void rd_accept(rd_task *task, const rd_packet *packet, const char *payload)
{
    if (packet->kind == RD_EAGER) {
        rd_fuse_if_possible(task);
        rd_deliver(task, payload, task->length);
        rd_task_finish(task);
        return;
    }
    rd_engine *engine = task->link->engine;
    if (task->link->place >= 0 || (engine->route && task->length < engine->route->direct_from))
        rd_fuse_if_possible(task);
    task->id = packet->id;
    task->place = packet->place;
    rd_expect(task, true);
    if (!task->length)
        rd_answer(task, RD_ANSWERING);
    else if (rd_choose_pull(task))
        queue(task, RD_PULLING, &engine->pulls);
    else
        rd_answer(task, RD_ASKING);
}

/* ---- Both */

void rd_flush_tasks(rd_link *link)
{
    while (!rd_list_empty(&link->outbox)) {
        rd_task *task = RD_OWNER(link->outbox.next, rd_task, node);
        if (!(task->state == RD_UNSENT ? begin(task) : try_answer(task)))
            return;
    }
    /* A few packets at a time, so that a fast reader can't keep us from our own receives. */
    for (int burst = 0; burst < 4 && !rd_list_empty(&link->streaming); burst++)
        if (!rd_stream(RD_OWNER(link->streaming.next, rd_task, node)))
            return;
}

static void handle_define(rd_link *link, const char *payload)
{
    rd_signature signature;
    memcpy(&signature, payload, sizeof signature);
    if (link->texts || (link->texts = calloc(RD_TEXTS, sizeof signature)))
        link->texts[signature.hash % RD_TEXTS] = signature;
}

void rd_handle_packet(rd_link *link, const rd_packet *packet, const char *payload)
{
    link->engine->activity++;
    switch (packet->kind) {
    case RD_EAGER:
    case RD_ANNOUNCE:
    case RD_PROBE:
        rd_match_arrival(link, packet, payload);
        break;
    case RD_ASK:
    case RD_ASK_DIRECT:
    case RD_DONE:
        handle_ask(link, packet);
        break;
    case RD_DATA:
        rd_handle_data(link, packet, payload);
        break;
    case RD_DEFINE:
        handle_define(link, payload);
        break;
    case RD_CREDIT:
        link->credit += (int64_t)packet->length;
        break;
    case RD_BYE:
        rd_mark_departed(link, packet->address);
        break;
    default:
        rd_handle_fault(link, packet, payload);
    }
}
