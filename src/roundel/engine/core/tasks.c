/* Finish tasks, queue those that follow them, and end the operation after the last. */
#include "engine.h"

void rd_task_ready(rd_task *task)
{
    rd_engine *engine = task->op->context->engine;
    int kind = task->bundled ? RD_COPY : task->step->kind;
    bool foreign = kind == RD_REDUCE && !task->op->reducer.loop && task->length;
    if (task->op->unsized && kind > RD_RECV)
        return; /* it may need the output, which has no memory yet */
    task->state = RD_READY;
    rd_list_append(kind == RD_SEND                                  ? &engine->ready.sends
                   : kind == RD_RECV                                ? &engine->ready.receives
                   : foreign                                        ? &engine->ready.callbacks
                   : task->length <= RD_SHORT_WORK || task->bundled ? &engine->ready.short_work
                                                                    : &engine->ready.long_work,
                   &task->node);
}

void rd_op_count_running(const rd_op *op, int change)
{
    rd_engine *engine = op->context->engine;
    engine->ops.running_count += change;
    engine->ops.background_count += op->flags & RD_BACKGROUND ? change : 0;
    engine->activity++;
}

void rd_op_settle(rd_op *op)
{
    if (op->pins)
        return;
    if (op->pull.route)
        op->pull.route->pull->end_op(op);
    rd_list_remove(&op->node);
    if (op->flags & RD_REPORTS)
        rd_list_append(&op->context->engine->ops.ended, &op->node);
    if (!(op->flags & RD_PERSISTENT))
        rd_table_remove(&op->entry);
    rd_op_count_running(op, -1);
    /* Release: pairs with rd_op_running. */
    atomic_store_explicit(&op->state, op->failed ? RD_ABORTED : RD_SUCCEEDED, memory_order_release);
}

void rd_op_unpin(rd_op *op)
{
    if (--op->pins == 0 && op->failed)
        rd_op_settle(op);
}

static void count(rd_counts *counts, const rd_task *task)
{
    counts->sent += task->step->kind == RD_SEND && !task->bundled;
    counts->received += task->step->kind == RD_RECV && !task->bundled;
    counts->copied += task->step->kind == RD_SEND || task->fused ? 0 : task->length;
}

void rd_task_finish(rd_task *task)
{
    rd_op *op = task->op;
    count(&op->context->engine->counts, task);
    rd_list_remove(&task->node);
    rd_table_remove(&task->entry);
    rd_expect(task, false);
    task->state = RD_OVER;
    op->context->engine->activity++;
    rd_range successors = task->step->successors;
    for (int32_t i = 0; i < successors.count; i++) {
        rd_task *next = &op->tasks[op->program->successors[successors.first + i]];
        if (--next->waits == 0 && next != task->fused)
            rd_task_ready(next);
    }
    op->unfinished--;
    if (task->fused)
        rd_task_finish(task->fused);
    else if (!op->unfinished)
        rd_op_settle(op);
}
