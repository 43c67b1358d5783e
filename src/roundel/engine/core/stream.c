/* Move a long message in DATA packets, once its receiver has asked for them. */
#include "engine.h"

/* Packets are of equal size, so that a shuttle leaves as full as it came. */
static size_t next_size(const rd_task *task)
{
    const rd_link *link = task->link;
    /* Past the cache, each packet waits for memory once, so fewer and larger ones are faster. */
    bool past_cache = link->votes > 0 && !link->shuttles.count;
    size_t most = past_cache ? link->out.byte_capacity / 2 : link->cell;
    size_t left = task->length - task->done, packets = (left + most - 1) / most;
    return rd_min(rd_lines((left + packets - 1) / packets), left);
}

/* A peer that streams to us as well has the shuttles, and is about to send one. */
static bool awaits_shuttle(const rd_link *link)
{
    return link->shuttles.addresses[0] && !link->shuttles.count && !rd_list_empty(&link->receiving);
}

static void commit(rd_task *task, rd_packet *packet, size_t size)
{
    packet->id = task->id;
    rd_link_commit(task->link, packet, RD_DATA, size);
    rd_wake_peers(task->link->engine);
    if ((task->done += size) == task->length)
        rd_finish_send(task);
}

bool rd_stream(rd_task *task)
{
    rd_link *link = task->link;
    if (awaits_shuttle(link))
        return false;
    size_t size = next_size(task);
    char *payload;
    rd_packet *packet = rd_link_reserve(link, RD_DATA, size, &payload);
    if (!packet)
        return false;
    rd_fill(link, &task->cursors[RD_LEFT], payload, size);
    commit(task, packet, size);
    return true;
}

/* Where two ranks stream to each other, a shuttle is emptied and filled again in one pass. */
static bool trade(rd_task *task, const char *payload, size_t size)
{
    rd_link *link = task->link;
    rd_task *user = task->fused ? task->fused : task;
    if (rd_list_empty(&link->streaming) || user->step->kind == RD_REDUCE || !link->shuttles.count ||
        rd_shuttle_next(&link->shuttles) != payload)
        return false;
    rd_task *send = RD_OWNER(link->streaming.next, rd_task, node);
    rd_cursor *target = &user->cursors[RD_TARGET], *source = &send->cursors[RD_LEFT];
    if (size != next_size(send) || rd_cursor_run(target, size) < size ||
        rd_cursor_run(source, size) < size)
        return false;
    char *shuttle;
    rd_packet *packet = rd_link_reserve(link, RD_DATA, size, &shuttle);
    if (!packet)
        return false;
    rd_trade(rd_cursor_take(target, size), shuttle, rd_cursor_take(source, size), size,
             rd_exceeds_cache(task->op->bytes));
    task->done += size;
    commit(send, packet, size);
    return true;
}

void rd_handle_data(rd_link *link, const rd_packet *packet, const char *payload)
{
    rd_task *task = rd_find_task(&link->receiving, packet->id);
    if (!task || packet->size > task->length - task->done)
        return; /* it was aborted */
    if (!trade(task, payload, packet->size))
        rd_deliver(task, payload, packet->size);
    if (task->done == task->length)
        rd_task_finish(task);
}
