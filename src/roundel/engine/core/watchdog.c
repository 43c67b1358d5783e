/* Once a tick, look for peers that have ended without a word, or that are in another call. */
#include "engine.h"

/* All that a peer sent before it ended is read first, because that may be all we need from it. */
static void look_at(rd_link *link, bool ask_kernel)
{
    if (!link->status || link->life > RD_FINISHED || link->rank == link->engine->rank)
        return;
    /* `life` pairs with the stores in rd_shm_open and rd_engine_leave, and `reaped` with the
     * launcher's write in segment.py. */
    uint32_t life = atomic_load(&link->status->life);
    bool ended = atomic_load(&link->status->reaped) ||
                 (ask_kernel && life != RD_STARTING && link->route->has_exited(link));
    life = atomic_load(&link->status->life);
    if (life <= RD_ALIVE && !ended)
        return;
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

/* Asking the kernel about every peer on every tick would add up, so only suspects are asked about:
 * those that a step needs, and all members once an operation has waited for a while. */
static void age(rd_op *op)
{
    op->age++;
    for (rd_task *task = op->tasks; task < op->tasks + op->task_count; task++) {
        if (task->link && task->state != RD_OVER)
            task->link->suspect = true;
        if (op->age > 1)
            probe(task);
    }
    if (op->age % RD_GRACE == 0)
        for (int32_t rank = 0; rank < op->context->size; rank++)
            op->context->engine->links[op->context->members[rank]].suspect = true;
}

void rd_look_around(rd_engine *engine, bool everyone)
{
    for (rd_link *link = engine->links; link < engine->links + engine->size; link++) {
        look_at(link, everyone || link->suspect || !rd_list_empty(&link->controls));
        link->suspect = false;
    }
    rd_check_all_peers(engine);
}

void rd_watch(rd_engine *engine, int64_t now, bool everyone)
{
    if (now < engine->health.next_tick)
        return;
    engine->health.next_tick = now + RD_TICK;
    RD_EACH_RUNNING(op, engine)
    age(op);
    rd_look_around(engine, everyone);
}
