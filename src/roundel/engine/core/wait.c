/* Make progress until a goal is reached. */
#include "backoff.h"
#include "engine.h"

enum { POLLS_IN_A_HURRY = 256, POLLS_PER_LOCK = 32 };

static bool has_slow_tasks(const rd_ready_queues *ready)
{
    return !rd_list_empty(&ready->pulls) || !rd_list_empty(&ready->long_work) ||
           !rd_list_empty(&ready->callbacks);
}

void rd_hurry(rd_op *op, bool for_good)
{
    rd_engine *engine = op->context->engine;
    if (for_good && !op->program) {
        op->flags |= RD_AWAITED;
        if (op->context->leavers || engine->health.departed)
            rd_check_peers(op);
    }
    engine->threads.waits++;
    if (op->bytes > RD_SHORT_OPERATION)
        return;
    int polls = rd_may_spin(engine) ? POLLS_IN_A_HURRY : 1;
    while (polls-- && rd_op_running(op) && !has_slow_tasks(&engine->ready))
        rd_progress(engine, false);
}

bool rd_reached(rd_engine *engine, const rd_goal *goal)
{
    const rd_threads *threads = &engine->threads;
    if (!goal)
        return threads->waiters || threads->stopping || !rd_has_background_work(engine);
    if (!goal->count)
        return engine->health.departed == engine->size - 1 && !rd_has_background_work(engine);
    for (size_t i = 0; i < goal->count; i++)
        if (!rd_op_running(goal->ops[i]))
            return true;
    return false;
}

static void poll_a_while(rd_engine *engine, const rd_goal *goal, enum rd_poll_mode mode)
{
    uint64_t activity = engine->activity;
    engine->threads.serving = !goal;
    for (int polls = mode == RD_SPINNING ? POLLS_PER_LOCK : 1; polls--; rd_relax()) {
        rd_progress(engine, mode == RD_THOROUGH);
        if (activity != engine->activity || rd_reached(engine, goal))
            break;
    }
    engine->threads.serving = false;
}

enum rd_outcome rd_progress_until(rd_engine *engine, const rd_goal *goal)
{
    for (rd_backoff wait = rd_backoff_begin(engine, goal);;) {
        poll_a_while(engine, goal, rd_backoff_mode(&wait));
        if (rd_reached(engine, goal))
            return RD_REACHED;
        if (rd_has_callbacks(engine))
            return RD_CALLBACK;
        wait.now = rd_now();
        rd_poll_companion(engine, &wait);
        rd_watch(engine, wait.now);
        if (rd_reached(engine, goal))
            return RD_REACHED;
        if (wait.now >= wait.deadline || (!rd_back_off(engine, &wait) && goal))
            return RD_PAUSED;
    }
}

enum rd_outcome rd_wait(rd_engine *engine, const rd_goal *goal)
{
    rd_lock(engine);
    engine->threads.waiters++;
    enum rd_outcome outcome = rd_progress_until(engine, goal);
    engine->threads.waiters--;
    engine->threads.waits++;
    rd_unlock(engine);
    return outcome;
}
