/* Fail the operations that can never finish, because a peer has ended or left. */
#include "engine.h"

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
    for (int32_t rank = 0; context->engine->health.bereaved && rank < context->size; rank++)
        if (member(context, rank)->life > RD_FINISHED)
            return member(context, rank);
    return NULL;
}

static bool has_mail_from_itself(const rd_context *context)
{
    const rd_link *self = member(context, context->rank);
    return self->route->busy(self->route) || !rd_list_empty(&self->outbox);
}

rd_link *rd_absent_sender(const rd_op *op)
{
    const rd_context *context = op->context;
    rd_link *link = op->tasks->link;
    if (link)
        return has_left(context, link) ? link : NULL;
    for (int32_t rank = 0; rank < context->size; rank++)
        if (rank != context->rank && !has_left(context, link = member(context, rank)))
            return NULL;
    return has_mail_from_itself(context) ? NULL : link;
}

/* An open receive whose sender ended well fails only when it is waited for: it may be cancelled. */
static rd_link *lost_sender(const rd_op *op)
{
    rd_link *link = op->tasks->link;
    if (!link && !has_mail_from_itself(op->context))
        link = dead_member(op->context);
    if (link && link->life > RD_FINISHED)
        return link;
    return op->flags & RD_AWAITED ? rd_absent_sender(op) : NULL;
}

static bool is_lost(const rd_task *task)
{
    const rd_op *op = task->op;
    if (!task->link || task->state == RD_OVER || !has_left(op->context, task->link))
        return false;
    if (op->program && task->link->life == RD_FINISHED && op->age <= RD_GRACE &&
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
    return op->program && op->age > RD_GRACE ? dead_member(op->context) : NULL;
}

static rd_fault disagreement_with_leaver(const rd_op *op, const rd_link *link)
{
    const rd_farewell *farewell = &op->context->farewells[link->rank];
    rd_packet theirs = {.extent = farewell->extent};
    theirs.signature = farewell->calls == op->number + 1 ? farewell->signature : 0;
    rd_fault fault = rd_disagreement(link, &theirs, op->signature->hash, op->extent);
    fault.number = op->number;
    return fault;
}

static rd_fault fewer_starts(const rd_op *op, const rd_link *link)
{
    rd_packet ours = {
        .number = op->number << 16, .signature = op->signature->hash, .extent = op->extent};
    rd_fault fault = rd_extra_start(link, &ours);
    fault.ranks[0] = link->engine->rank;
    fault.ranks[1] = link->rank;
    return fault;
}

/* A peer that finished this call without serving us made another call than we did. One that made a
 * persistent call and then ended well has started it less often. */
static rd_fault fault_for(const rd_op *op, const rd_link *link)
{
    bool made_it = op->program && op->context->farewells[link->rank].calls > op->number;
    if (made_it && !(op->flags & RD_PERSISTENT) && link->life <= RD_FINISHED)
        return disagreement_with_leaver(op, link);
    if (made_it && link->life == RD_FINISHED && !link->engine->health.bereaved)
        return fewer_starts(op, link);
    return rd_fault_of(link->life == RD_ALIVE ? RD_CLOSED : RD_GONE, link->rank);
}

/* For a send whose receiver has left and is well. The receiver notes what it was told of, and we
 * note the rest, unless the caller is there to get the error. */
static bool send_in_vain(rd_op *op, const rd_link *link)
{
    bool untold = op->tasks->state < RD_LEAVING;
    bool ended = op->flags & RD_NEEDS_NO_RECEIVER && rd_send_to_nobody(op->tasks);
    if (ended || (untold && op->flags & RD_BACKGROUND))
        rd_note_unreceived(link->engine, link->engine->rank, link->rank, op->message.ordinal,
                           op->bytes);
    return ended;
}

bool rd_check_peers(rd_op *op)
{
    rd_link *link = rd_op_running(op) && !op->failed ? lost_peer(op) : NULL;
    bool sends = link && !op->program && op->message.kind == RD_SEND;
    if (link && !(sends && link->life <= RD_FINISHED && send_in_vain(op, link))) {
        rd_fault fault = fault_for(op, link);
        rd_op_fail(op, &fault);
    }
    return link;
}

/* Failing a collective can fail others, so the search then starts afresh. */
void rd_check_members(rd_context *context)
{
    for (rd_node *at = context->running.next; at != &context->running;) {
        rd_op *op = RD_OWNER(at, rd_op, node);
        at = at->next;
        if (rd_check_peers(op) && op->program)
            at = context->running.next;
    }
}

void rd_check_all_peers(rd_engine *engine)
{
    RD_EACH(rd_context, context, &engine->contexts, node)
        if (engine->health.departed || context->leavers)
            rd_check_members(context);
}

void rd_mark_departed(rd_link *link, enum rd_life life)
{
    if (life <= link->life)
        return;
    link->engine->health.departed += link->life == RD_ALIVE;
    link->engine->health.bereaved |= life > RD_FINISHED;
    link->engine->activity++;
    RD_EACH_RUNNING(op, link->engine)
    if (life > RD_FINISHED && op->age > RD_GRACE - RD_LEAST_GRACE && !dead_member(op->context))
        op->age = RD_GRACE - RD_LEAST_GRACE;
    link->life = (uint8_t)life;
    if (life > RD_FINISHED)
        rd_drop_controls(link);
    rd_check_all_peers(link->engine);
}
