/* Send and receive packets. A payload lies in its packet, in a swap buffer, or in the ring. */
#include "route.h"

enum { PREFETCHED = 1024 }; /* bytes of a payload, while its packet is matched */
/* Short, as the reader idles during the first fragment, and the writer during the last. */
enum { RING_FRAGMENT = 32 << 10, WINDOW = 8 * RING_FRAGMENT, ENOUGH_FRAGMENTS = 4 };

/* ---- Sending */

/* For a payload that isn't inline. */
static bool takes_swap_buffer(const rd_shm_peer *peer, enum rd_packet_kind kind)
{
    return peer->swap.count && (kind == RD_DATA || kind == RD_EAGER);
}

/* A stream that goes round the whole ring pushes the arrays out of both cores' own caches. Whether
 * that is worse than writing lines that the reader still has depends on the processor. */
static bool has_window(const rd_link *link)
{
    return rd_reclaims_lines_cheaply || rd_shm_of(link)->forced == RD_STREAMS;
}

static bool keeps_to_window(const rd_link *link, enum rd_packet_kind kind, size_t size)
{
    return kind == RD_DATA && size <= RING_FRAGMENT && has_window(link);
}

/* The reader polls the packet's line, so nothing is written there until the payload is done. */
static rd_packet *reserve_out_of_line(const rd_link *link, enum rd_packet_kind kind,
                                      rd_cursor *payload, size_t size)
{
    rd_shm_peer *peer = rd_shm_peer_of(link);
    bool swaps = takes_swap_buffer(peer, kind);
    uint64_t skip =
        !swaps && keeps_to_window(link, kind, size) ? rd_ring_skip(&peer->out, size, WINDOW) : 0;
    char *in_ring;
    peer->out.byte += skip;
    rd_packet *packet = rd_ring_reserve(&peer->out, swaps ? 0 : size, &in_ring);
    if (!packet) {
        peer->out.byte -= skip;
        return NULL;
    }
    rd_shm_fill(link, payload, swaps ? rd_swap_next(&peer->swap) : in_ring, size);
    if (kind == RD_DATA)
        packet->length = skip;
    return packet;
}

static rd_packet *reserve_slot(rd_shm_peer *peer)
{
    char *unused;
    return rd_ring_reserve(&peer->out, 0, &unused);
}

rd_packet *rd_shm_reserve(rd_link *link, enum rd_packet_kind kind, rd_cursor *payload, size_t size)
{
    rd_shm_peer *peer = rd_shm_peer_of(link);
    if (!peer->sent && !rd_shm_connect(link))
        return NULL;
    if (!rd_fits_inline(kind, size))
        return reserve_out_of_line(link, kind, payload, size);
    rd_packet *packet = reserve_slot(peer);
    if (packet)
        rd_cursor_gather(payload, packet->bytes, size);
    return packet;
}

void rd_shm_commit(rd_link *link, rd_packet *packet, enum rd_packet_kind kind, size_t size)
{
    rd_shm_peer *peer = rd_shm_peer_of(link);
    bool swaps = !rd_fits_inline(kind, size) && takes_swap_buffer(peer, kind);
    rd_seal(packet, kind, size,
            swaps ? RD_IN_SWAP_BUFFER + rd_swap_pop(&peer->swap) : RD_OUT_OF_LINE);
    rd_ring_commit(&peer->out, packet);
    link->engine->counts.writes++;
    link->engine->counts.copied += size;
    link->has_news = true;
    rd_wake_later(link);
}

/* The reader polls the packet's line, and may take it away between our first write and the flag.
 * That costs a second crossing, so no call should come between the two. */
__attribute__((flatten)) bool rd_shm_send_eager(rd_task *task)
{
    rd_link *link = task->link;
    size_t size = task->length;
    rd_packet *packet = rd_shm_reserve(link, RD_EAGER, &task->cursors[RD_LEFT], size);
    if (!packet)
        return false;
    rd_sign(packet, task);
    rd_shm_commit(link, packet, RD_EAGER, size);
    return true;
}

size_t rd_shm_fragment_limit(const rd_link *link)
{
    const rd_shm_peer *peer = rd_shm_peer_of(link);
    if (peer->swap.count)
        return link->route->max_payload;
    /* A peer that streams to us as well has the swap buffers, and is about to send one. With the
     * first fragment in the ring, one of them stays here, and the next exchange starts at once. */
    if (peer->swap.addresses[0] && !rd_list_empty(&link->receiving))
        return rd_first_task(&link->streaming)->done ? 0 : link->route->max_payload;
    /* Past the cache, each packet waits for memory once, so fewer and larger ones are faster. */
    if (peer->votes > 0)
        return rd_min(peer->out.byte_capacity / 2, 2 * link->route->max_payload);
    size_t length = rd_first_task(&link->streaming)->length;
    bool doubles = length >= ENOUGH_FRAGMENTS * 2 * RING_FRAGMENT && !has_window(link);
    return rd_min(link->route->max_payload, RING_FRAGMENT << doubles);
}

/* ---- Receiving */

/* Where two ranks stream to each other, one pass empties a swap buffer and fills it again. False
 * if that can't be done, and nothing was. */
static bool exchange_fragments(rd_link *link, const rd_packet *packet, char *buffer)
{
    rd_shm_peer *peer = rd_shm_peer_of(link);
    size_t size = packet->size;
    rd_task *send = rd_first_task(&link->streaming);
    rd_task *receive = send ? rd_fragment_receiver(link, packet) : NULL;
    if (!receive || rd_consumer_of(receive)->step->kind == RD_REDUCE ||
        size != rd_fragment_size(send, link->route->max_payload))
        return false;
    rd_cursor *target = &rd_consumer_of(receive)->cursors[RD_TARGET];
    rd_cursor *source = &send->cursors[RD_LEFT];
    bool in_long_runs = rd_cursor_has_pages(target, size) && rd_cursor_has_pages(source, size);
    rd_packet *reply = in_long_runs ? reserve_slot(peer) : NULL;
    if (!reply)
        return false;
    rd_cursor_exchange(target, buffer, source, size, rd_exceeds_cache(receive->op->bytes));
    receive->done += size;
    rd_swap_push(&peer->swap, rd_swap_number(packet), packet->size); /* for the commit to take */
    rd_commit_fragment(send, reply, size);
    if (receive->done == receive->length)
        rd_task_finish(receive);
    return true;
}

/* The buffer becomes ours to send only after its payload was read. */
static void receive_swap_buffer(rd_link *link, const rd_packet *packet)
{
    rd_shm_peer *peer = rd_shm_peer_of(link);
    uint8_t number = rd_swap_number(packet);
    uint32_t size = packet->size;
    char *buffer = peer->swap.addresses[number];
    for (size_t at = 0; at < size && at < PREFETCHED; at += 64)
        rd_prefetch_to_write(buffer + at);
    rd_ring_prepare(&peer->out);
    if (packet->kind == RD_DATA && exchange_fragments(link, packet, buffer))
        return;
    rd_handle_packet(link, packet, buffer);
    rd_swap_push(&peer->swap, number, size);
}

static void receive(rd_link *link, const rd_packet *packet, const char *payload)
{
    rd_shm_peer *peer = rd_shm_peer_of(link);
    if (rd_in_swap_buffer(packet)) {
        receive_swap_buffer(link, packet);
    } else if (packet->kind == RD_SUBSCRIBE) {
        rd_shm_handle_subscribe(link, packet);
    } else {
        if (packet->inline_size != RD_OUT_OF_LINE)
            rd_ring_prepare(&peer->out);
        rd_handle_packet(link, packet, payload);
    }
    rd_ring_release(&peer->in);
    rd_wake_later(link);
}

/* Unless `thorough`, packets that no step waits for stay in the ring. Most belong to the next
 * call, which can then read them from there, with no copy in between. */
void rd_shm_poll(rd_link *link, bool thorough)
{
    rd_engine *engine = link->engine;
    rd_shm_peer *peer = rd_shm_peer_of(link);
    for (uint64_t left = peer->in.slot_capacity + RD_RECORDS;
         left && (thorough || link->expected || engine->traffic.wildcards); left--) {
        /* The ring comes first, so that no record from before its packet is missed. */
        const rd_packet *packet = rd_ring_head(&peer->in);
        if (peer->subscription.bulletin && rd_shm_read_record(link)) {
            rd_run_ready(engine);
            continue;
        }
        if (!packet)
            return;
        bool fragment = packet->kind == RD_DATA;
        if (fragment && !rd_in_swap_buffer(packet)) {
            peer->in.byte += packet->length; /* what its writer has skipped */
            rd_shm_of(link)->fresh_payloads += peer->in.byte < peer->in.byte_capacity;
        }
        receive(link, packet, rd_ring_payload(&peer->in, packet));
        rd_run_ready(engine);
        if (fragment && !rd_list_empty(&link->streaming))
            rd_flush_tasks(link); /* keep the peer as busy as it keeps us */
    }
}
