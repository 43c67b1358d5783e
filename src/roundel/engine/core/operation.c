/* Start operations, and run each step once those before it are over. */
#include <stdlib.h>
#include <string.h>

#include "apply.h"

enum {
    CHORE = 64 << 10,  /* local work up to this is done at once */
    SLICE = 256 << 10, /* longer work stops this often to poll */
    PULLS_COMPARED = 64,
};

static void make_ready(rd_task *task)
{
    rd_engine *engine = task->op->context->engine;
    int kind = task->step->kind;
    bool foreign = kind == RD_REDUCE && !task->op->reducer.loop && task->length;
    if (task->op->unsized && kind > RD_RECV)
        return; /* it may need the output, which has no memory yet */
    task->state = RD_READY;
    rd_list_append(kind == RD_SEND         ? &engine->sends
                   : kind == RD_RECV       ? &engine->receives
                   : foreign               ? &engine->callbacks
                   : task->length <= CHORE ? &engine->chores
                                           : &engine->labours,
                   &task->node);
}

static void reset(rd_op *op, rd_task *task)
{
    const rd_step *step = task->step;
    rd_list_init(&task->node);
    task->state = RD_BLOCKED;
    task->expecting = task->probed = false;
    task->waits = step->waits + !!(op->flags & RD_GATED);
    task->done = task->place = 0;
    task->early = NULL;
    task->fused = NULL;
    for (int which = 0; which < RD_OPERANDS; which++)
        task->cursors[which] = (rd_cursor){op->pieces + step->operands[which].first, 0};
}

/* A point-to-point receive takes on the length and the sender of its message. */
static void reset_receive(rd_op *op)
{
    op->tasks->length = op->bytes;
    if (op->message.peer == RD_ANY)
        op->tasks->link = NULL;
}

void rd_op_enter(rd_op *op)
{
    rd_context *context = op->context;
    rd_engine *engine = context->engine;
    context->users++;
    op->entered = true;
    rd_signature *known = &engine->texts[op->signature->hash % RD_BUCKETS];
    if (known->hash != op->signature->hash) {
        engine->evicted[engine->evictions++ % RD_HISTORY] = *known;
        *known = *op->signature;
    }
    if (!op->program)
        return;
    op->number = context->upcoming++;
    op->numbered = true;
    op->next = context->ops[op->number % RD_BUCKETS];
    context->ops[op->number % RD_BUCKETS] = op;
    context->history[op->number % RD_HISTORY].signature = op->signature->hash;
    context->history[op->number % RD_HISTORY].extent = op->extent;
    /* Relaxed: these only choose the words of an error. */
    atomic_store_explicit(&context->arrival->context, context->id, memory_order_relaxed);
    atomic_store_explicit(&context->arrival->next, context->upcoming, memory_order_relaxed);
    if (op->flags & RD_PERSISTENT)
        rd_match_early(op);
}

static void forget_number(rd_op *op)
{
    if (!op->numbered)
        return;
    rd_op **at = &op->context->ops[op->number % RD_BUCKETS];
    while (*at != op)
        at = &(*at)->next;
    *at = op->next;
    op->numbered = false;
}

static void count_running(const rd_op *op, int change)
{
    rd_engine *engine = op->context->engine;
    engine->running_count += change;
    engine->background_count += op->flags & RD_BACKGROUND ? change : 0;
    engine->activity++;
}

void rd_op_start(rd_op *op)
{
    rd_context *context = op->context;
    rd_engine *engine = context->engine;
    if (op->fault) {
        free(op->fault);
        op->fault = NULL;
    }
    op->failed = false;
    op->run += op->flags & RD_PERSISTENT;
    op->age = 0;
    op->flags &= ~(uint32_t)RD_AWAITED;
    op->unfinished = op->task_count;
    op->unsized = op->flags & RD_OPEN ? op->program->receive_count + 1 : 0;
    atomic_store_explicit(&op->state, RD_RUNNING, memory_order_relaxed); /* only we know of it */
    rd_list_move(&engine->running, &op->node);
    count_running(op, 1);
    if (!op->program && op->message.kind == RD_RECV)
        reset_receive(op);
    for (rd_task *task = op->tasks; task < op->tasks + op->task_count; task++) {
        reset(op, task);
        if (!task->waits)
            make_ready(task);
    }
    if (op->program && context->early[op->number % RD_BUCKETS])
        rd_match_early(op);
    if (op->program && op->number >= context->horizon)
        rd_op_fail(op, &context->cause);
    bool troubled = context->leavers || engine->departed;
    if (troubled && (op->program || op->message.kind == RD_SEND))
        rd_check_peers(op);
    if (!op->task_count && !op->failed)
        rd_op_settle(op);
    rd_run_ready(engine);
    if (troubled)
        rd_check_peers(op);
}

bool rd_op_launch(rd_op *op)
{
    rd_engine *engine = op->context->engine;
    if (engine->running_count >= RD_MAX_REQUESTS)
        return false;
    if (!op->entered)
        rd_op_enter(op);
    rd_attend(engine);
    rd_op_start(op);
    return true;
}

void rd_op_settle(rd_op *op)
{
    if (op->pins)
        return;
    if (op->timed_from)
        rd_learn(op);
    op->context->engine->shelf_users -= op->uses_shelf;
    op->uses_shelf = op->has_chosen = false;
    rd_list_remove(&op->node);
    if (op->flags & RD_REPORTS)
        rd_list_append(&op->context->engine->ended, &op->node);
    if (!(op->flags & RD_PERSISTENT))
        forget_number(op);
    count_running(op, -1);
    /* Release: pairs with rd_op_running. */
    atomic_store_explicit(&op->state, op->failed ? RD_ABORTED : RD_SUCCEEDED, memory_order_release);
}

void rd_op_unpin(rd_op *op)
{
    if (--op->pins == 0 && op->failed)
        rd_op_settle(op);
}

void rd_op_leave(rd_op *op)
{
    forget_number(op);
    rd_list_remove(&op->node);
    rd_op_keep_scratch(op);
    rd_context_release(op->context);
    op->entered = false;
}

void rd_op_free(rd_op *op)
{
    rd_op_leave(op);
    rd_op_discard(op);
}

void rd_task_finish(rd_task *task)
{
    rd_op *op = task->op;
    rd_list_remove(&task->node);
    rd_expect(task, false);
    task->state = RD_OVER;
    op->context->engine->activity++;
    rd_range successors = task->step->successors;
    for (int32_t i = 0; i < successors.count; i++) {
        rd_task *next = &op->tasks[op->program->successors[successors.first + i]];
        if (--next->waits == 0 && next != task->fused)
            make_ready(next);
    }
    op->unfinished--;
    if (task->fused)
        rd_task_finish(task->fused);
    else if (!op->unfinished)
        rd_op_settle(op);
}

static void work(rd_task *task, size_t most)
{
    size_t count = rd_min(most, task->length - task->done);
    rd_task_apply(task, count, NULL, 0);
    task->done += count;
    if (task->done == task->length)
        rd_task_finish(task);
}

static rd_task *first(rd_node *queue)
{
    return rd_list_empty(queue) ? NULL : RD_OWNER(queue->next, rd_task, node);
}

/* Sends go first, so that peers can work while we do. Receives go last, which gives each the
 * best chance of running fused. */
void rd_run_ready(rd_engine *engine)
{
    for (rd_task *task;;) {
        if ((task = first(&engine->sends)))
            rd_send(task);
        else if ((task = first(&engine->chores)))
            work(task, CHORE);
        else if ((task = first(&engine->receives)))
            rd_match_receive(task);
        else
            return;
    }
}

/* One whose reduce is still waiting for another would have to go through scratch, so it is last. */
static rd_task *best_pull(rd_engine *engine)
{
    int left = PULLS_COMPARED;
    RD_EACH(rd_task, task, &engine->pulls, node) {
        int32_t user = task->step->fused;
        if (task->done || user < 0 || task->op->tasks[user].waits == 1)
            return task;
        if (!--left)
            break;
    }
    return first(&engine->pulls);
}

void rd_run_labour(rd_engine *engine)
{
    /* A pull goes first, because its sender waits for it. */
    rd_task *task = rd_list_empty(&engine->pulls) ? first(&engine->labours) : best_pull(engine);
    if (!task)
        return;
    rd_wake_peers(engine);
    engine->activity++;
    if (task->state == RD_PULLING)
        rd_pull(task);
    else
        work(task, SLICE);
    rd_run_ready(engine);
}

rd_task *rd_callback_take(rd_engine *engine)
{
    rd_task *task = first(&engine->callbacks);
    if (task) {
        rd_list_remove(&task->node);
        task->state = RD_CALLING;
        task->op->pins++;
    }
    return task;
}

static void resume(rd_op *op)
{
    op->unsized = 0;
    for (rd_task *task = op->tasks; task < op->tasks + op->task_count; task++)
        if (task->state == RD_CALLING || (task->state == RD_BLOCKED && !task->waits))
            make_ready(task);
}

void rd_callback_return(rd_task *task)
{
    rd_op *op = task->op;
    bool failed = op->failed;
    rd_op_unpin(op);
    if (failed)
        return;
    if (op->unsized)
        resume(op);
    else
        rd_task_finish(task);
    rd_run_ready(op->context->engine);
}

void rd_op_release(rd_op *op)
{
    if (!op->tasks->waits || op->tasks->state != RD_BLOCKED)
        return;
    op->tasks->waits = 0;
    op->context->engine->activity++;
    make_ready(op->tasks);
    rd_run_ready(op->context->engine);
}

rd_op *rd_ended_take(rd_engine *engine)
{
    if (rd_list_empty(&engine->ended))
        return NULL;
    rd_op *op = RD_OWNER(engine->ended.next, rd_op, node);
    rd_list_remove(&op->node);
    return op;
}
