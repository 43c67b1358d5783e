/* Run the tasks that are ready. */
#include "apply.h"

enum {
    SLICE = 256 << 10, /* long work stops this often to poll */
    PULLS_COMPARED = 64,
};

static void work(rd_task *task, size_t most)
{
    if (task->bundled) {
        rd_bundles_work(task);
        return;
    }
    size_t count = rd_min(most, task->length - task->done);
    rd_task_apply(task, count, NULL, 0);
    task->done += count;
    if (task->done == task->length)
        rd_task_finish(task);
}

/* Sends go first, so that peers can work while we do. Receives go last, which gives each the
 * best chance of running fused. */
void rd_run_ready(rd_engine *engine)
{
    for (rd_task *task;;) {
        if ((task = rd_first_task(&engine->ready.sends)))
            rd_send(task);
        else if ((task = rd_first_task(&engine->ready.short_work)))
            work(task, RD_SHORT_WORK);
        else if ((task = rd_first_task(&engine->ready.receives)))
            rd_match_receive(task);
        else
            return;
    }
}

/* One whose reduce is still waiting for another would have to go through scratch, so it is last. */
static rd_task *best_pull(rd_engine *engine)
{
    int left = PULLS_COMPARED;
    RD_EACH(rd_task, task, &engine->ready.pulls, node) {
        int32_t user = task->step->fused;
        if (task->done || user < 0 || task->op->tasks[user].waits == 1)
            return task;
        if (!--left)
            break;
    }
    return rd_first_task(&engine->ready.pulls);
}

void rd_run_slice(rd_engine *engine)
{
    /* A pull goes first, because its sender waits for it. */
    rd_task *task = rd_list_empty(&engine->ready.pulls) ? rd_first_task(&engine->ready.long_work)
                                                        : best_pull(engine);
    if (!task)
        return;
    rd_wake_peers(engine);
    engine->activity++;
    if (task->state == RD_PULLING)
        rd_pull_slice(task);
    else
        work(task, SLICE);
    rd_run_ready(engine);
}
