/* Make an engine, and end it. */
#include "engine.h"

#include <stdlib.h>

static void init_lists(rd_engine *engine)
{
    rd_ready_queues *ready = &engine->ready;
    rd_node *lists[] = {&ready->sends, &ready->receives,  &ready->short_work, &ready->long_work,
                        &ready->pulls, &ready->callbacks, &engine->contexts,  &engine->ops.ended};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        rd_list_init(lists[i]);
    rd_table_init(&engine->ops.rendezvous);
    rd_table_init(&engine->contexts_by_id);
}

rd_engine *rd_engine_new(int32_t rank, int32_t size, int32_t ranks_per_core)
{
    rd_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    pthread_mutex_init(&engine->lock.mutex, NULL);
    init_lists(engine);
    engine->links = calloc((size_t)size, sizeof *engine->links);
    engine->traffic.to_wake = calloc((size_t)size, sizeof *engine->traffic.to_wake);
    engine->traffic.active = calloc((size_t)size / 64 + 1, sizeof *engine->traffic.active);
    if (!engine->links || !engine->traffic.to_wake || !engine->traffic.active) {
        rd_engine_free(engine);
        return NULL;
    }
    engine->rank = rank;
    engine->size = size;
    engine->backoff.ranks_per_core = ranks_per_core;
    for (int32_t peer = 0; peer < size; peer++)
        rd_link_init(&engine->links[peer], engine, peer);
    return engine;
}

static void each_open_context(rd_engine *engine, void (*visit)(rd_context *))
{
    RD_EACH(rd_context, context, &engine->contexts, node)
        if (context->size && !context->closed)
            visit(context);
}

/* The last rank to leave ends the wait of those that linger. */
static void strike_off_roll(rd_engine *engine, enum rd_life life)
{
    rd_wake_peers(engine);
    /* Both pair with the loads in watchdog.c: our last packets and their flags come before. */
    atomic_store(&engine->status->life, life);
    if (atomic_fetch_add(&engine->roll->departures, 1) + 1 != (uint32_t)engine->local_size)
        return;
    for (rd_link *link = engine->links; link < engine->links + engine->size; link++)
        if (link->status && !link->acquainted)
            rd_ring_doorbell(link->status);
}

/* Among many ranks, a farewell to each would take time and memory for every pair. A stranger sees
 * the roll instead, and what it sends us later we judge ourselves. */
void rd_engine_leave(rd_engine *engine, enum rd_life life, bool lingers)
{
    rd_lock(engine);
    rd_fault fault = rd_fault_of(RD_GONE, engine->rank);
    rd_packet bye = {.kind = RD_BYE, .address = life};
    each_open_context(engine, rd_context_retell);
    strike_off_roll(engine, life);
    bool spares_strangers = engine->traffic.sparse && (lingers || life == RD_FAILED);
    for (rd_link *link = engine->links; link < engine->links + engine->size; link++) {
        link->unaware = spares_strangers && link->status && !link->acquainted;
        if (link->rank != engine->rank && !link->unaware)
            rd_send_control(link, &bye, NULL, 0);
    }
    rd_fail_everything(engine, &fault);
    each_open_context(engine, rd_context_close);
    rd_unlock(engine);
}

void rd_engine_free(rd_engine *engine)
{
    for (int32_t peer = 0; peer < engine->size; peer++)
        engine->links[peer].life = RD_DEAD; /* so that nothing below sends a packet */
    RD_EACH(rd_context, context, &engine->contexts, node)
        rd_context_free(context);
    rd_table_free(&engine->contexts_by_id);
    rd_table_free(&engine->ops.rendezvous);
    for (int32_t peer = 0; peer < engine->size; peer++) {
        rd_drop_controls(&engine->links[peer]);
        free(engine->links[peer].texts);
    }
    rd_free_annexes(engine);
    pthread_mutex_destroy(&engine->lock.mutex);
    free(engine->ops.spare_scratch.address);
    free(engine->traffic.active);
    free(engine->traffic.to_wake);
    free(engine->links);
    free(engine);
}
