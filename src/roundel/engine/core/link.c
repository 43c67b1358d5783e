/* Move packets over links, whichever route each takes. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

enum { FETCHED_AT_ONCE = 1024 }; /* bytes of a payload, while its packet is matched */

typedef struct {
    rd_node node;
    rd_packet head;
    size_t size;
    char payload[];
} note;

static void wake_later(rd_link *link)
{
    if (!link->must_wake) {
        link->must_wake = true;
        link->engine->to_wake[link->engine->wake_count++] = link;
    }
}

/* A peer that is about to sleep counts itself in `sleepers` and then polls. We write and then
 * read `sleepers`. With a fence on each side, at least one of us sees the other. */
void rd_wake_peers(rd_engine *engine)
{
    if (!engine->wake_count)
        return;
    rd_fence(); /* pairs with the one in doze() */
    while (engine->wake_count) {
        rd_link *link = engine->to_wake[--engine->wake_count];
        rd_beacon *beacon = link->beacon;
        bool wanted =
            link->has_news || atomic_load_explicit(&beacon->starved, memory_order_relaxed);
        link->must_wake = link->has_news = false;
        if (wanted && atomic_load_explicit(&beacon->sleepers, memory_order_relaxed))
            rd_ring_bell(beacon);
    }
}

static bool takes_shuttle(const rd_link *link, enum rd_packet_kind kind, size_t size)
{
    return link->shuttles.count && (kind == RD_DATA || (kind == RD_EAGER && size > RD_INLINE));
}

rd_packet *rd_link_reserve(rd_link *link, enum rd_packet_kind kind, size_t size, char **payload)
{
    rd_route *route = link->engine->route;
    bool fits_inline = kind == RD_EAGER && size <= RD_INLINE;
    bool shuttled = takes_shuttle(link, kind, size);
    size_t behind = fits_inline || shuttled ? 0 : size;
    rd_packet *packet = link->place >= 0 ? rd_ring_reserve(&link->out, behind, payload)
                        : route          ? route->reserve(route, link, behind, payload)
                                         : NULL;
    if (!packet) {
        rd_link_activate(link);
        link->engine->backlogged = true;
        return NULL;
    }
    /* The reader polls the packet's line, so nothing is written there until the payload is done. */
    if (fits_inline)
        *payload = packet->bytes;
    else if (shuttled)
        *payload = rd_shuttle_next(&link->shuttles);
    return packet;
}

void rd_link_commit(rd_link *link, rd_packet *packet, enum rd_packet_kind kind, size_t size)
{
    packet->kind = (uint8_t)kind;
    if (kind == RD_EAGER && size <= RD_INLINE) {
        packet->inline_size = (uint8_t)size;
    } else {
        packet->inline_size = takes_shuttle(link, kind, size)
                                  ? RD_IN_SHUTTLE + rd_shuttle_leaves(&link->shuttles)
                                  : RD_OUT_OF_LINE;
        packet->size = (uint32_t)size;
    }
    link->engine->activity++;
    if (link->place < 0) {
        link->engine->route->commit(link->engine->route, link, packet);
        return;
    }
    rd_ring_commit(&link->out, packet);
    link->has_news = true;
    wake_later(link);
}

static bool try_note(rd_link *link, const rd_packet *head, const void *payload, size_t size)
{
    char *room;
    rd_packet *packet = rd_link_reserve(link, head->kind, size, &room);
    if (!packet)
        return false;
    if (size)
        memcpy(room, payload, size);
    memcpy(packet, head, offsetof(rd_packet, flag));
    rd_link_commit(link, packet, head->kind, size);
    if (link->beacon && head->kind >= RD_BREAK)
        atomic_fetch_add(&link->beacon->attention, 1); /* pairs with the load in rd_read_news */
    return true;
}

void rd_link_note(rd_link *link, const rd_packet *head, const void *payload, size_t size)
{
    /* A peer that has finished still listens: it has to hear from us before it exits. */
    if (link->life > RD_FINISHED ||
        (rd_list_empty(&link->notes) && try_note(link, head, payload, size)))
        return;
    note *queued = malloc(sizeof *queued + size);
    if (!queued) {
        link->engine->exhausted = true;
        return;
    }
    memcpy(&queued->head, head, sizeof *head);
    queued->size = size;
    if (size)
        memcpy(queued->payload, payload, size);
    rd_list_append(&link->notes, &queued->node);
    link->engine->backlogged = true;
    rd_link_activate(link);
}

static void free_note(note *queued)
{
    rd_list_remove(&queued->node);
    free(queued);
}

void rd_link_drop_notes(rd_link *link)
{
    RD_EACH(note, queued, &link->notes, node)
        free_note(queued);
}

static void flush_notes(rd_link *link)
{
    RD_EACH(note, queued, &link->notes, node) {
        if (!try_note(link, &queued->head, queued->payload, queued->size))
            return;
        free_note(queued);
    }
}

bool rd_link_define(rd_link *link, const rd_signature *signature)
{
    uint64_t *told = &link->told[signature->hash % RD_TEXTS];
    if (*told == signature->hash)
        return true;
    if (!try_note(link, &(rd_packet){.kind = RD_DEFINE}, signature, sizeof *signature))
        return false;
    *told = signature->hash;
    return true;
}

/* It could leave again at once. But nothing that handles a packet sends a message, except the
 * trade in stream.c, which relies on this. */
static const char *receive_shuttle(rd_link *link, const rd_packet *packet)
{
    rd_shuttle_arrives(&link->shuttles, packet->inline_size - RD_IN_SHUTTLE, packet->size);
    const char *payload = rd_shuttle_next(&link->shuttles);
    for (size_t at = 0; at < packet->size && at < FETCHED_AT_ONCE; at += 64)
        rd_prefetch_to_write(payload + at);
    return payload;
}

/* Unless `thorough`, packets that no step waits for stay in the ring. Most belong to the next
 * call, which can then read them from there, with no copy in between. */
void rd_link_poll(rd_link *link, bool thorough)
{
    if (link->place < 0)
        return;
    rd_engine *engine = link->engine;
    const rd_packet *packet;
    const char *payload;
    for (uint64_t left = link->in.slot_capacity;
         left && (thorough || link->expected || engine->wildcards) &&
         (packet = rd_ring_peek(&link->in, &payload));
         left--) {
        bool bulk = packet->kind == RD_DATA;
        if (packet->inline_size >= RD_IN_SHUTTLE && packet->inline_size != RD_OUT_OF_LINE)
            payload = receive_shuttle(link, packet);
        if (packet->inline_size != RD_OUT_OF_LINE)
            rd_ring_prepare(&link->out);
        rd_handle_packet(link, packet, payload);
        rd_ring_release(&link->in);
        wake_later(link);
        rd_run_ready(engine);
        if (bulk && !rd_list_empty(&link->streaming))
            rd_flush_tasks(link); /* keep the peer as busy as it keeps us */
    }
}

static bool has_backlog(const rd_link *link)
{
    return !rd_list_empty(&link->notes) || !rd_list_empty(&link->outbox) ||
           !rd_list_empty(&link->streaming);
}

static void serve_link(rd_link *link, bool thorough)
{
    rd_link_poll(link, thorough || !rd_list_empty(&link->outbox));
    if (has_backlog(link)) {
        flush_notes(link);
        rd_flush_tasks(link);
        rd_run_ready(link->engine);
    }
    if (has_backlog(link))
        link->engine->backlogged = true;
    else if (!link->expected)
        link->engine->active[link->rank / 64] &= ~(UINT64_C(1) << link->rank % 64);
}

void rd_progress(rd_engine *engine, bool thorough)
{
    uint64_t activity = engine->activity;
    engine->backlogged = false;
    if (engine->route) {
        engine->route->poll(engine->route, thorough);
        rd_run_ready(engine);
    }
    if (thorough || engine->wildcards)
        for (int32_t rank = 0; rank < engine->size; rank++)
            serve_link(&engine->links[rank], thorough);
    else
        for (int32_t word = 0; word * 64 < engine->size; word++)
            for (uint64_t bits = engine->active[word]; bits; bits &= bits - 1)
                serve_link(&engine->links[word * 64 + __builtin_ctzll(bits)], false);
    if (engine->exhausted) {
        rd_fault fault = rd_fault_of(RD_EXHAUSTED, engine->rank);
        rd_fail_everything(engine, &fault);
    }
    if (activity == engine->activity)
        rd_run_labour(engine);
    rd_wake_peers(engine);
}
