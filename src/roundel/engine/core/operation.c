/* Start operations, and free them. */
#include <stdlib.h>

#include "engine.h"

static void reset_task(rd_op *op, rd_task *task)
{
    const rd_step *step = task->step;
    rd_list_init(&task->node);
    task->entry.table = NULL;
    task->state = RD_BLOCKED;
    task->expecting = task->probed = task->offered = task->bundled = false;
    task->waits = step->waits + !!(op->flags & RD_GATED);
    task->length = task->room;
    task->done = task->key = 0;
    task->early = NULL;
    task->fused = NULL;
    for (int which = 0; which < RD_OPERANDS; which++)
        task->cursors[which] = (rd_cursor){op->pieces + step->operands[which].first, 0};
}

/* A point-to-point receive takes on the sender of its message. */
static void reset_receive(rd_op *op)
{
    if (op->message.peer == RD_ANY)
        op->tasks->link = NULL;
}

void rd_op_enter(rd_op *op)
{
    rd_context *context = op->context;
    context->users++;
    op->entered = true;
    rd_remember_signature(context->engine, op->signature);
    if (!op->program)
        return;
    op->number = context->upcoming++;
    rd_table_add(&context->ops, &op->entry, op->number);
    context->history[op->number % RD_HISTORY].signature = op->signature->hash;
    context->history[op->number % RD_HISTORY].extent = op->extent;
    /* Relaxed: segment.py reads these, and only to choose the words of an error. */
    atomic_store_explicit(&context->call_count->context, context->id, memory_order_relaxed);
    atomic_store_explicit(&context->call_count->next, context->upcoming, memory_order_relaxed);
    if (op->flags & RD_PERSISTENT)
        rd_match_early(op);
}

static void reset_op(rd_op *op)
{
    if (op->fault) {
        free(op->fault);
        op->fault = NULL;
    }
    op->failed = false;
    op->run += op->flags & RD_PERSISTENT;
    if (op->flags & RD_PERSISTENT && op->program)
        op->context->starts++;
    op->age = 0;
    op->remarks.heard = 0;
    op->flags &= ~(uint32_t)RD_AWAITED;
    op->unfinished = op->task_count;
    op->unsized = op->flags & RD_OPEN ? op->program->receive_count + 1 : 0;
    if (!op->program && op->message.kind == RD_RECV)
        reset_receive(op);
}

void rd_op_start(rd_op *op)
{
    rd_context *context = op->context;
    rd_engine *engine = context->engine;
    reset_op(op);
    /* Relaxed: no other thread knows of this run yet. */
    atomic_store_explicit(&op->state, RD_RUNNING, memory_order_relaxed);
    rd_list_move(&context->running, &op->node);
    rd_op_count_running(op, 1);
    bool bundles = op->bundles.envelopes;
    if (bundles)
        rd_bundles_reset(op);
    for (rd_task *task = op->tasks; task < op->tasks + op->task_count; task++) {
        reset_task(op, task);
        if (bundles)
            rd_bundles_prepare(task);
        if (!task->waits)
            rd_task_ready(task);
    }
    if (op->program && !rd_list_empty(&context->early))
        rd_match_early(op);
    if (op->program && op->number >= context->horizon)
        rd_op_fail(op, &context->cause);
    bool troubled = context->leavers || engine->health.departed;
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
    if (engine->ops.running_count >= RD_MAX_REQUESTS)
        return false;
    if (!op->entered)
        rd_op_enter(op);
    rd_read_alerts(engine);
    if (engine->health.bereaved && !op->program)
        rd_progress(engine, true); /* a receive from any source fails unless its message is here */
    rd_op_start(op);
    return true;
}

void rd_op_leave(rd_op *op)
{
    rd_table_remove(&op->entry);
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

void rd_op_release(rd_op *op)
{
    if (!op->tasks->waits || op->tasks->state != RD_BLOCKED)
        return;
    op->tasks->waits = 0;
    op->context->engine->activity++;
    rd_task_ready(op->tasks);
    rd_run_ready(op->context->engine);
}
