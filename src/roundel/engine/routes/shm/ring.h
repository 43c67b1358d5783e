/* A ring buffer: one writer, one reader, no locks.
 *
 * Packets go round a ring of slots, and longer payloads round a ring of bytes beside it. Slots
 * hold nothing but packets, so old payload can never pass for a flag. A death at any point leaves
 * the ring sound. */
#ifndef RD_RING_H
#define RD_RING_H

#include <stdbool.h>

#include "../../core/packet.h"
#include "../../os/system.h"

/* What the reader has consumed. */
typedef struct {
    _Alignas(64) _Atomic uint64_t slots;
    _Atomic uint64_t bytes;
} rd_consumed;

/* One end of a ring, private to its process. Both capacities are powers of two. */
typedef struct {
    rd_packet *slots;
    char *bytes;
    rd_consumed *consumed;
    uint64_t slot_capacity, byte_capacity;
    uint64_t slot, byte;             /* how many this end has passed */
    uint64_t slot_limit, byte_limit; /* the writer may go this far without looking again */
} rd_ring;

/* A payload is never cut in two: one that would wrap starts at the front. Payloads of many lines
 * start a page apart in a large ring, or the reader's prefetcher takes the next one's lines too. */
static inline uint64_t rd_ring_start(const rd_ring *ring, size_t size)
{
    uint64_t apart = (ring->byte_capacity / 64 - 1) & 4095;
    uint64_t start = ring->byte + (size > 256 ? -ring->byte & apart : 0);
    uint64_t left = ring->byte_capacity - (start & (ring->byte_capacity - 1));
    return size <= left ? start : start + left;
}

/* What to skip so that a payload ends within the ring's first `window` bytes, which must have room
 * for two. Both ends add it to their `byte`. */
static inline uint64_t rd_ring_skip(const rd_ring *ring, size_t size, uint64_t window)
{
    uint64_t last = ring->byte_capacity - 1;
    return (rd_ring_start(ring, size) & last) + size > window ? -ring->byte & last : 0;
}

/* The next slot, and room for `size` bytes of payload behind it; NULL if the ring is full. */
static inline rd_packet *rd_ring_reserve(rd_ring *ring, size_t size, char **payload)
{
    uint64_t start = rd_ring_start(ring, size), end = start + rd_lines(size);
    if (ring->slot >= ring->slot_limit || end > ring->byte_limit) {
        /* Acquire: pairs with rd_ring_release, so the reader is done with what we overwrite. */
        rd_consumed *consumed = ring->consumed;
        ring->slot_limit =
            atomic_load_explicit(&consumed->slots, memory_order_acquire) + ring->slot_capacity;
        ring->byte_limit =
            atomic_load_explicit(&consumed->bytes, memory_order_acquire) + ring->byte_capacity;
        if (ring->slot >= ring->slot_limit || end > ring->byte_limit)
            return NULL;
    }
    ring->byte = end;
    *payload = ring->bytes + (start & (ring->byte_capacity - 1));
    return &ring->slots[ring->slot & (ring->slot_capacity - 1)];
}

static inline void rd_ring_commit(rd_ring *ring, rd_packet *slot)
{
    /* Release: pairs with rd_ring_head, so the packet and its payload come before the flag. */
    atomic_store_explicit(&slot->flag, (uint16_t)++ring->slot, memory_order_release);
}

/* Claims the next slot's line ahead of time, which takes half the latency off a short message. */
static inline void rd_ring_prepare(const rd_ring *ring)
{
    if (ring->slots)
        rd_prefetch_to_write(&ring->slots[ring->slot & (ring->slot_capacity - 1)]);
}

/* The next packet; NULL if there is none. */
static inline const rd_packet *rd_ring_head(const rd_ring *ring)
{
    rd_packet *slot = &ring->slots[ring->slot & (ring->slot_capacity - 1)];
    /* Acquire: pairs with rd_ring_commit. */
    uint16_t flag = atomic_load_explicit(&slot->flag, memory_order_acquire);
    return flag == (uint16_t)(ring->slot + 1) ? slot : NULL;
}

/* The payload of that packet, valid until rd_ring_release. Call it once for each. */
static inline const char *rd_ring_payload(rd_ring *ring, const rd_packet *slot)
{
    if (slot->inline_size != RD_OUT_OF_LINE)
        return slot->bytes;
    uint64_t start = rd_ring_start(ring, slot->size);
    ring->byte = start + rd_lines(slot->size);
    return ring->bytes + (start & (ring->byte_capacity - 1));
}

static inline void rd_ring_release(rd_ring *ring)
{
    /* Release: pairs with rd_ring_reserve. */
    atomic_store_explicit(&ring->consumed->bytes, ring->byte, memory_order_release);
    atomic_store_explicit(&ring->consumed->slots, ++ring->slot, memory_order_release);
}

#endif
