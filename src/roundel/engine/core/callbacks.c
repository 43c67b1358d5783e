/* Hand an operation's owner the work that only it can do. */
#include "engine.h"

rd_task *rd_callback_take(rd_engine *engine)
{
    rd_task *task = rd_first_task(&engine->ready.callbacks);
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
            rd_task_ready(task);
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

rd_op *rd_ended_take(rd_engine *engine)
{
    if (rd_list_empty(&engine->ops.ended))
        return NULL;
    rd_op *op = RD_OWNER(engine->ops.ended.next, rd_op, node);
    rd_list_remove(&op->node);
    return op;
}
