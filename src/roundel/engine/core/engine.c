/* Attach to a segment, and leave it. */
#include "engine.h"

#include <errno.h>
#include <stdlib.h>

enum {
    LARGEST_CELL = 64 * 1024,
    /* Eager bytes that peers may have waiting here: so much in all, and so much for each. */
    ALL_WINDOWS = 32 << 20,
    LARGEST_WINDOW = 2 << 20,
    SMALLEST_WINDOW = 256 << 10,
};

/* An inbox holds all that peers write to one rank: counters, shuttles, slots and payloads. A
 * rank reads little but its own, so the kernel maps not much more of the others' than it writes. */
static char *inbox(const rd_engine *engine, int place)
{
    return engine->segment + engine->layout.inboxes + (size_t)place * engine->layout.inbox_bytes;
}

static rd_counters *counters(const rd_engine *engine, int writer, int reader)
{
    return (rd_counters *)inbox(engine, reader) + writer;
}

static rd_ring ring_between(const rd_engine *engine, int writer, int reader)
{
    const rd_segment_layout *layout = &engine->layout;
    char *bytes = inbox(engine, reader) + layout->inbox_bytes - layout->ranks * layout->ring_bytes;
    rd_packet *slots = (rd_packet *)bytes - layout->ranks * layout->slots;
    return (rd_ring){
        .slots = slots + (size_t)writer * layout->slots,
        .bytes = bytes + (size_t)writer * layout->ring_bytes,
        .consumed = &counters(engine, reader, writer)->consumed,
        .slot_capacity = layout->slots,
        .byte_capacity = layout->ring_bytes,
    };
}

/* Each of two ranks starts with half of their shuttles, which lie in the other's inbox. */
static char *shuttle_between(const rd_engine *engine, int writer, int reader, int index)
{
    char *end = (char *)ring_between(engine, 0, reader).slots;
    return end - (size_t)(writer * RD_SHUTTLES / 2 + index + 1) * engine->layout.shuttle_bytes;
}

static void share_shuttles(rd_link *link, int own_place)
{
    for (int index = 0; index < RD_SHUTTLES / 2; index++) {
        int ours = 2 * index + (own_place > link->place), theirs = ours ^ 1;
        char **addresses = link->shuttles.addresses;
        addresses[ours] = shuttle_between(link->engine, own_place, link->place, index);
        addresses[theirs] = shuttle_between(link->engine, link->place, own_place, index);
        rd_shuttle_arrives(&link->shuttles, (uint8_t)ours, 0);
    }
}

static void connect_link(rd_engine *engine, int rank, int place, int own_place)
{
    rd_link *link = &engine->links[rank];
    *link = (rd_link){.engine = engine, .rank = rank, .place = place, .life = RD_ALIVE};
    link->credit = engine->window;
    link->next_id = 1;
    rd_node *lists[] = {&link->outbox, &link->notes, &link->announced, &link->streaming,
                        &link->receiving};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        rd_list_init(lists[i]);
    if (place < 0)
        return;
    size_t half = engine->layout.ring_bytes / 2;
    link->cell = half < LARGEST_CELL ? half : LARGEST_CELL;
    link->can_pull = true;
    link->beacon = (rd_beacon *)(engine->segment + engine->layout.beacons) + place;
    link->out = ring_between(engine, own_place, place);
    link->in = ring_between(engine, place, own_place);
    link->ours = counters(engine, own_place, place);
    link->theirs = counters(engine, place, own_place);
    if (place != own_place && engine->layout.shuttle_bytes >= link->cell)
        share_shuttles(link, own_place);
}

static int64_t window_for(int size)
{
    int64_t share = ALL_WINDOWS / size;
    return share > LARGEST_WINDOW    ? LARGEST_WINDOW
           : share < SMALLEST_WINDOW ? SMALLEST_WINDOW
                                     : share;
}

rd_engine *rd_engine_open(int fd, const rd_segment_layout *layout, int rank, int size,
                          const int32_t *places, bool crowded, uint64_t cookie)
{
    rd_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    pthread_mutex_init(&engine->lock, NULL);
    engine->fd = fd;
    engine->layout = *layout;
    engine->rank = rank;
    engine->crowded = crowded;
    engine->cookie = cookie;
    engine->window = window_for(size);
    rd_node *lists[] = {&engine->sends,   &engine->receives,  &engine->chores,  &engine->pulls,
                        &engine->labours, &engine->callbacks, &engine->running, &engine->ended};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        rd_list_init(lists[i]);
    engine->links = calloc((size_t)size, sizeof *engine->links);
    engine->to_wake = calloc((size_t)size, sizeof *engine->to_wake);
    engine->active = calloc((size_t)size / 64 + 1, sizeof *engine->active);
    engine->bounce = aligned_alloc(64, RD_BOUNCE);
    engine->segment = rd_map(fd, 0, layout->heaps, true, false);
    if (!engine->links || !engine->to_wake || !engine->active || !engine->bounce ||
        !engine->segment || !rd_claim(fd, places[rank])) {
        int reason = errno;
        rd_engine_free(engine);
        errno = reason;
        return NULL;
    }
    engine->size = size;
    for (int peer = 0; peer < size; peer++)
        connect_link(engine, peer, places[peer], places[rank]);
    engine->beacon = engine->links[rank].beacon;
    engine->beacon->cookie = cookie;
    engine->beacon->cookie_place = (uintptr_t)&engine->cookie;
    /* Pairs with the load in watch.c: whoever sees RD_ALIVE finds the lock taken. */
    atomic_store(&engine->beacon->life, RD_ALIVE);
    return engine;
}

void rd_engine_add_route(rd_engine *engine, rd_route *route)
{
    rd_lock(engine);
    engine->route = route;
    for (int peer = 0; route && peer < engine->size; peer++)
        if (engine->links[peer].place < 0)
            engine->links[peer].cell = route->cell;
    rd_unlock(engine);
}

char *rd_engine_heap(rd_engine *engine)
{
    const rd_segment_layout *layout = &engine->layout;
    rd_lock(engine);
    uint64_t offset = rd_heap_offset(engine, engine->rank);
    if (!engine->heap && layout->heap_bytes)
        engine->heap = rd_map(engine->fd, offset, layout->heap_bytes, true, true);
    rd_unlock(engine);
    return engine->heap;
}

static void each_open_context(rd_engine *engine, void (*visit)(rd_context *))
{
    for (int bucket = 0; bucket < RD_CONTEXT_BUCKETS; bucket++)
        for (rd_context *context = engine->contexts[bucket]; context; context = context->next)
            if (context->size && !context->closed)
                visit(context);
}

void rd_engine_leave(rd_engine *engine, enum rd_life life)
{
    rd_lock(engine);
    rd_fault fault = rd_fault_of(RD_GONE, engine->rank);
    each_open_context(engine, rd_context_retell);
    /* Pairs with the load in watch.c: our last packets come before this. */
    atomic_store(&engine->beacon->life, life);
    for (int peer = 0; peer < engine->size; peer++)
        if (peer != engine->rank)
            rd_link_note(&engine->links[peer], &(rd_packet){.kind = RD_BYE, .address = life}, NULL,
                         0);
    rd_fail_everything(engine, &fault);
    each_open_context(engine, rd_context_close);
    rd_unlock(engine);
}

void rd_engine_free(rd_engine *engine)
{
    for (int peer = 0; peer < engine->size; peer++)
        engine->links[peer].life = RD_DEAD; /* so that nothing below sends a note */
    for (int bucket = 0; bucket < RD_CONTEXT_BUCKETS; bucket++)
        while (engine->contexts[bucket])
            rd_context_free(engine->contexts[bucket]);
    for (int peer = 0; peer < engine->size; peer++) {
        rd_link *link = &engine->links[peer];
        rd_link_drop_notes(link);
        rd_unmap(link->heap, engine->layout.heap_bytes);
        free(link->texts);
    }
    rd_unmap(engine->segment, engine->layout.heaps);
    rd_unmap(engine->heap, engine->layout.heap_bytes);
    pthread_mutex_destroy(&engine->lock);
    free(engine->spare.address);
    free(engine->bounce);
    free(engine->active);
    free(engine->to_wake);
    free(engine->links);
    free(engine);
}
