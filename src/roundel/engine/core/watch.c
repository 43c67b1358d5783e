/* Notice peers that have ended, and operations that can therefore never finish. */
#include "engine.h"

/* With a dead member, a collective waits for living ranks only until it is GRACE ticks old, or
 * LEAST_GRACE ticks have passed since the death, whichever is later. It could still finish if the
 * dead one had done its part, but more likely it needs that rank through them. */
enum { GRACE = 4, LEAST_GRACE = 2 };

static bool has_left(const rd_context *context, const rd_link *link)
{
    return link->life != RD_ALIVE || context->farewells[link->rank].given;
}

static rd_link *member(const rd_context *context, int32_t rank)
{
    return &context->engine->links[context->members[rank]];
}

static rd_link *dead_member(const rd_context *context)
{
    for (int32_t rank = 0; rank < context->size; rank++)
        if (member(context, rank)->life > RD_FINISHED)
            return member(context, rank);
    return NULL;
}

static bool has_mail_from_itself(const rd_context *context)
{
    const rd_link *self = member(context, context->rank);
    return self->out.slot != self->in.slot || !rd_list_empty(&self->outbox);
}

/* An open receive whose sender ended well fails only when it is waited for: it may be cancelled. */
static rd_link *lost_sender(const rd_op *op)
{
    const rd_context *context = op->context;
    rd_link *link = op->tasks->link;
    bool awaited = op->flags & RD_AWAITED;
    if (link)
        return link->life > RD_FINISHED || (awaited && has_left(context, link)) ? link : NULL;
    if (has_mail_from_itself(context))
        return NULL;
    if ((link = dead_member(context)) || !awaited)
        return link;
    for (int32_t rank = 0; rank < context->size; rank++)
        if (rank != context->rank && !has_left(context, link = member(context, rank)))
            return NULL;
    return link;
}

static bool is_lost(const rd_task *task)
{
    const rd_op *op = task->op;
    if (!task->link || task->state == RD_OVER || !has_left(op->context, task->link))
        return false;
    if (op->program && task->link->life == RD_FINISHED && op->age <= GRACE &&
        !op->context->farewells[task->link->rank].given)
        return false; /* the farewell follows, and says whether it made this call */
    if (task->state == RD_DIRECT || task->state == RD_LEAVING) /* the goodbye may overtake these */
        return task->link->life > RD_FINISHED;
    return !task->early || task->early->packet.kind != RD_EAGER;
}

static rd_link *lost_peer(const rd_op *op)
{
    if (!op->program && op->message.kind == RD_RECV && op->tasks->state <= RD_POSTED)
        return op->tasks->state == RD_POSTED ? lost_sender(op) : NULL;
    for (int32_t i = 0; i < op->task_count; i++)
        if (is_lost(&op->tasks[i]))
            return op->tasks[i].link;
    return op->program && op->age > GRACE ? dead_member(op->context) : NULL;
}

/* A peer that finished this call without serving us made another call than we did. */
static rd_fault fault_for(const rd_op *op, const rd_link *link)
{
    if (op->program && !(op->flags & RD_PERSISTENT) && link->life <= RD_FINISHED &&
        op->context->farewells[link->rank].calls > op->number)
        return rd_disagreement_with_leaver(op, link);
    return rd_fault_of(link->life == RD_ALIVE ? RD_CLOSED : RD_GONE, link->rank);
}

bool rd_check_peers(rd_op *op)
{
    rd_link *link = rd_op_running(op) && !op->failed ? lost_peer(op) : NULL;
    if (link) {
        rd_fault fault = fault_for(op, link);
        rd_op_fail(op, &fault);
    }
    return link;
}

/* Failing one operation can fail others, so the search then starts afresh. */
void rd_check_all_peers(rd_engine *engine)
{
    for (rd_node *at = engine->running.next; at != &engine->running;) {
        rd_op *op = RD_OWNER(at, rd_op, node);
        bool troubled = engine->departed || op->context->leavers;
        at = troubled && rd_check_peers(op) ? engine->running.next : at->next;
    }
}

void rd_mark_departed(rd_link *link, enum rd_life life)
{
    if (life <= link->life)
        return;
    link->engine->departed += link->life == RD_ALIVE;
    link->engine->activity++;
    RD_EACH(rd_op, op, &link->engine->running, node)
        if (life > RD_FINISHED && op->age > GRACE - LEAST_GRACE && !dead_member(op->context))
            op->age = GRACE - LEAST_GRACE;
    link->life = (uint8_t)life;
    if (life > RD_FINISHED)
        rd_link_drop_notes(link);
    rd_check_all_peers(link->engine);
}

/* All that a peer sent before it ended is read first, because that may be all we need from it. */
static void look_at(rd_link *link, bool ask_kernel)
{
    if (link->place < 0 || link->life > RD_FINISHED || link->rank == link->engine->rank)
        return;
    /* Pairs with the stores in engine.c. */
    uint32_t life = atomic_load(&link->beacon->life);
    bool ended =
        atomic_load(&link->beacon->reaped) ||
        (ask_kernel && life != RD_STARTING && rd_claimant(link->engine->fd, link->place) < 0);
    life = atomic_load(&link->beacon->life);
    if (life <= RD_ALIVE && !ended)
        return;
    rd_link_poll(link, true);
    rd_mark_departed(link, life <= RD_ALIVE ? RD_DEAD : life);
    if (ended)
        rd_link_drop_notes(link);
}

void rd_read_news(rd_engine *engine)
{
    /* Pairs with the addition in link.c. */
    engine->attention = atomic_load(&engine->beacon->attention);
    rd_progress(engine, true);
}

static void probe(rd_task *task)
{
    if (task->probed || task->state != RD_POSTED || !task->op->program ||
        !rd_link_define(task->link, task->op->signature))
        return;
    rd_packet head = {.kind = RD_PROBE};
    rd_sign(&head, task);
    rd_link_note(task->link, &head, NULL, 0);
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
    if (op->age % GRACE == 0)
        for (int32_t rank = 0; rank < op->context->size; rank++)
            member(op->context, rank)->suspect = true;
}

void rd_look_around(rd_engine *engine, bool everyone)
{
    for (rd_link *link = engine->links; link < engine->links + engine->size; link++) {
        look_at(link, everyone || link->suspect || !rd_list_empty(&link->notes));
        link->suspect = false;
    }
    rd_check_all_peers(engine);
}

void rd_watch(rd_engine *engine, int64_t now, bool everyone)
{
    if (now < engine->next_watch)
        return;
    engine->next_watch = now + RD_TICK;
    RD_EACH(rd_op, op, &engine->running, node)
        age(op);
    rd_look_around(engine, everyone);
}
