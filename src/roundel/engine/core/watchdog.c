/* Once a tick, look for peers that have ended without a word, or that are in another call. */
#include "engine.h"

/* The kernel's answer takes longer the more ranks there are, so each rank asks about a few in turn,
 * and shares what it finds. */
enum { ASKED_PER_TICK = 16 };

static bool is_watched(const rd_link *link)
{
    return link->status && link->life <= RD_FINISHED && link->rank != link->engine->rank;
}

/* The store and the addition pair with the loads in look_at and roll_count. */
static void ask_kernel(rd_link *link)
{
    if (!is_watched(link) || atomic_load(&link->status->life) == RD_STARTING ||
        atomic_load(&link->status->reaped) || !link->route->has_exited(link))
        return;
    atomic_store(&link->status->reaped, 1);
    atomic_fetch_add(&link->engine->roll->departures, 1);
}

/* Polling a stranger would touch a page that the two of us never needed. */
static bool may_have_sent(const rd_link *link)
{
    const rd_engine *engine = link->engine;
    uint64_t mail = atomic_load(&engine->status->mail[link->rank / 64 % RD_MAIL_WORDS]);
    return !engine->traffic.sparse || link->acquainted || mail >> link->rank % 64 & 1;
}

/* All that a peer sent before it ended is read first, because that may be all we need from it. */
static void look_at(rd_link *link)
{
    if (!is_watched(link))
        return;
    /* `life` pairs with the stores in rd_shm_open and rd_engine_leave, and `reaped` with the
     * launcher's write in segment.py. */
    bool ended = atomic_load(&link->status->reaped);
    uint32_t life = atomic_load(&link->status->life);
    if (life <= RD_ALIVE && !ended)
        return;
    rd_card_take(link->engine, rd_handle_packet);
    if (life <= RD_ALIVE || may_have_sent(link))
        rd_link_poll(link, true);
    rd_mark_departed(link, life <= RD_ALIVE ? RD_DEAD : life);
    if (ended)
        rd_drop_controls(link);
}

static void probe(rd_task *task)
{
    if (task->probed || task->state != RD_POSTED || !task->op->program ||
        !rd_link_define(task->link, task->op->signature))
        return;
    rd_packet head = {.kind = RD_PROBE};
    rd_sign(&head, task);
    rd_send_control(task->link, &head, NULL, 0);
    task->probed = true;
}

static void age(rd_op *op)
{
    if (++op->age > 1)
        for (rd_task *task = op->tasks; task < op->tasks + op->task_count; task++)
            probe(task);
}

static uint32_t roll_count(const rd_engine *engine)
{
    return atomic_load(&engine->roll->departures) + atomic_load(&engine->roll->obituaries);
}

static void read_roll(rd_engine *engine)
{
    uint32_t count = roll_count(engine);
    if (count == engine->health.roll_seen)
        return;
    engine->health.roll_seen = count;
    for (rd_link *link = engine->links; link < engine->links + engine->size; link++)
        look_at(link);
}

void rd_look_around(rd_engine *engine)
{
    for (rd_link *link = engine->links; link < engine->links + engine->size; link++)
        ask_kernel(link);
    read_roll(engine);
    rd_check_all_peers(engine);
}

static void ask_about_a_few(rd_engine *engine)
{
    int32_t *next = &engine->health.next_asked;
    for (int32_t asked = 0, seen = 0; asked < ASKED_PER_TICK && seen < engine->size; seen++) {
        *next = (*next + 1) % engine->size;
        rd_link *link = &engine->links[(engine->rank + *next) % engine->size];
        asked += is_watched(link);
        ask_kernel(link);
    }
}

void rd_watch(rd_engine *engine, int64_t now)
{
    rd_health *health = &engine->health;
    bool ticks = now >= health->next_tick;
    if (ticks) {
        health->next_tick = now + RD_TICK;
        RD_EACH_RUNNING(op, engine)
        age(op);
        ask_about_a_few(engine);
    }
    read_roll(engine);
    if (ticks)
        rd_check_all_peers(engine);
}
