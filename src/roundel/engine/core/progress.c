/* Poll the links, and send what had to wait for room. */
#include "engine.h"

/* A few at a time, so that a fast reader can't keep us from our own receives. */
enum { FRAGMENTS_AT_ONCE = 4 };

void rd_flush_tasks(rd_link *link)
{
    rd_task *task;
    while ((task = rd_first_task(&link->outbox)))
        if (!(task->state == RD_UNSENT ? rd_begin_send(task) : rd_try_answer(task)))
            return;
    for (int left = FRAGMENTS_AT_ONCE; left && (task = rd_first_task(&link->streaming)); left--)
        if (!rd_send_fragment(task))
            return;
}

static bool has_backlog(const rd_link *link)
{
    return !rd_list_empty(&link->controls) || !rd_list_empty(&link->outbox) ||
           !rd_list_empty(&link->streaming);
}

static void progress_link(rd_link *link, bool thorough)
{
    rd_link_poll(link, thorough || !rd_list_empty(&link->outbox));
    if (has_backlog(link)) {
        rd_flush_controls(link);
        rd_flush_tasks(link);
        rd_run_ready(link->engine);
    }
    if (has_backlog(link))
        link->engine->traffic.backlogged = true;
    else if (!link->expected)
        rd_link_deactivate(link);
}

static void progress_links(rd_engine *engine, bool thorough)
{
    bool from_anyone = thorough || engine->traffic.wildcards;
    if (from_anyone && !engine->traffic.sparse) {
        for (int32_t rank = 0; rank < engine->size; rank++)
            progress_link(&engine->links[rank], thorough);
        return;
    }
    if (from_anyone) {
        rd_card_take(engine, rd_handle_packet);
        rd_collect_mail(engine);
    }
    RD_EACH_ACTIVE(link, engine)
    progress_link(link, from_anyone);
}

void rd_progress(rd_engine *engine, bool thorough)
{
    uint64_t activity = engine->activity;
    engine->traffic.backlogged = false;
    if (engine->network) {
        engine->network->poll(engine->network, thorough);
        rd_run_ready(engine);
    }
    progress_links(engine, thorough);
    if (engine->health.exhausted) {
        rd_fault fault = rd_fault_of(RD_EXHAUSTED, engine->rank);
        rd_fail_everything(engine, &fault);
    }
    if (activity == engine->activity)
        rd_run_slice(engine);
    rd_wake_peers(engine);
}

void rd_read_alerts(rd_engine *engine)
{
    _Atomic uint32_t *alerts = &engine->status->alerts;
    /* The first load is only a hint. The second pairs with the addition in try_control. */
    if (engine->health.alerts == atomic_load_explicit(alerts, memory_order_relaxed))
        return;
    engine->health.alerts = atomic_load(alerts);
    rd_progress(engine, true);
}
