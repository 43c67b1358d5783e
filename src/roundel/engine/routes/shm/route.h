/* The route to the ranks of this machine, this one included: shared memory.
 *
 * segment           the memory that they share, which engine/segment.py lays out
 * local rank        a rank's number in the segment
 * channel           all that one rank needs to send to another: counters, a ring and swap buffers
 * inbox             the channels to one rank
 * heap              the part of the segment that holds one rank's shared arrays
 * bulletin          where a rank publishes a short message that several peers read
 * multicast buffer  the same for a long one, which may have one reader if ranks are crowded
 *
 * A rank maps its own inbox at once, and anything of a peer's only once it needs that.
 *
 * Everything here needs the engine's lock, unless its comment says otherwise. */
#ifndef RD_SHM_ROUTE_H
#define RD_SHM_ROUTE_H

#include "../../core/route.h"
#include "bulletin.h"
#include "ring.h"
#include "swap.h"

enum { RD_BOUNCE_BYTES = 256 << 10 };

/* A key is an address in the sender's process. With RD_MAPPED it is an offset in the sender's
 * heap, and with this bit as well, in its multicast buffer. */
#define RD_MULTICAST (UINT64_C(1) << 62)

static inline uint64_t rd_key_offset(uint64_t key) { return key & ~(RD_MAPPED | RD_MULTICAST); }

/* Offsets in the segment, and sizes for one rank. The heap, the multicast buffer and the swap
 * buffers may have no bytes. A channel has its slots first, and then its counters. */
typedef struct {
    uint64_t ranks, slots, ring_bytes;
    uint64_t status_blocks, inboxes, channel_bytes, heaps, heap_bytes;
    uint64_t multicast_buffers, multicast_bytes, swap_bytes, sparse, bulletins;
} rd_segment_layout;

typedef struct {
    rd_consumed consumed;
    _Atomic uint64_t receipt; /* how far the receiver has read the sender's bulletin */
    _Alignas(128) _Atomic uint64_t withdrawn; /* announcements below this id must not be read */
    _Atomic uint32_t reading;   /* how the receiver is reading the sender's arrays; see pull.c */
    _Atomic uint32_t abandoned; /* how often the sender stopped waiting for such a read to end */
    _Atomic uint32_t example;   /* the way that the sender reads such messages; see trials.c */
} rd_counters;

_Static_assert(sizeof(rd_counters) == 256, "as in segment.py");

/* The front of a peer's heap or multicast buffer, which grows as more is needed. */
typedef struct {
    char *address;
    size_t bytes;
} rd_window;

/* A link's `route_state`. */
typedef struct {
    rd_ring out, in;
    rd_subscription subscription;
    rd_swap_buffers swap;
    uint32_t fills;
    int votes;          /* for writing payloads to it past the cache */
    rd_process process; /* with an id only while the kernel lets us read it, as far as we know */
    int64_t retry_at, patience;   /* after a refusal: when to ask again, and how long that was */
    rd_counters *sent, *received; /* of `out` and `in`; `out` has no memory before it is used */
    rd_window heap, multicast;
} rd_shm_peer;

/* How a rank moves long messages. Tests force each way. */
enum rd_way { RD_MEASURES, RD_PULLS, RD_STREAMS, RD_STREAMS_PAST_CACHE, RD_STAGES };

typedef struct {
    rd_route route;
    const rd_engine *engine;
    enum rd_way forced;
    uint32_t fresh_payloads; /* counts fragments that came in a ring's first lap */
    int fd;
    rd_segment_layout layout;
    uint64_t cookie;
    char *front, *inbox, *heap; /* the front has the roll, the status blocks and the cards */
    char *bounce_buffer; /* for reads through the kernel that can't go straight to their target */
    struct {
        size_t used, backed;
        int32_t users; /* running operations */
        bool is_lent;  /* a peer was reading it when its message was withdrawn */
    } multicast;
    rd_shm_peer *self;
    int32_t size, local_rank;
    rd_publisher publisher;
    rd_shm_peer peers[]; /* by rank in the world */
} rd_shm;

static inline rd_shm *rd_shm_of(const rd_link *link) { return (rd_shm *)link->route; }

static inline rd_shm_peer *rd_shm_peer_of(const rd_link *link) { return link->route_state; }

static inline uint64_t rd_heap_offset(const rd_shm *shm, int32_t local_rank)
{
    return shm->layout.heaps + shm->layout.heap_bytes * (uint64_t)local_rank;
}

static inline uint64_t rd_multicast_offset(const rd_shm *shm, int32_t local_rank)
{
    return shm->layout.multicast_buffers + shm->layout.multicast_bytes * (uint64_t)local_rank;
}

/* NULL if that fails. Only its owner may write it. */
static inline rd_bulletin *rd_map_bulletin(const rd_shm *shm, int32_t local_rank, bool writable)
{
    uint64_t offset = shm->layout.bulletins + (uint64_t)local_rank * RD_BULLETIN_BYTES;
    return rd_map(shm->fd, offset, RD_BULLETIN_BYTES, writable, false);
}

static inline bool rd_in_own_heap(const rd_shm *shm, const char *address)
{
    return shm->heap && (uintptr_t)address - (uintptr_t)shm->heap < shm->layout.heap_bytes;
}

/* ---- route.c: none of these needs the lock */

/* Takes a new engine's links to the ranks whose entry in `local_ranks` is not -1. NULL on failure,
 * with errno set. */
rd_shm *rd_shm_open(rd_engine *engine, int fd, const rd_segment_layout *layout,
                    const int32_t *local_ranks, uint64_t cookie);
/* Call after rd_engine_free. It leaves the descriptor open. */
void rd_shm_close(rd_shm *shm);
/* This rank's heap; NULL if it can't have one. */
char *rd_shm_heap(rd_engine *engine);

/* ---- mapping.c */

/* Finds a channel's parts, given its memory. */
rd_counters *rd_shm_attach(const rd_shm *shm, rd_ring *ring, char *channel);
/* Sets the addresses of the swap buffers that lie in the channel to a peer, or from it. */
void rd_shm_attach_swap_buffers(const rd_link *link, bool outgoing);
/* Maps the channel to a peer. If that fails, so does everything. */
bool rd_shm_connect(rd_link *link);
/* Widens a window on the `most` bytes at `offset` to at least `needed`. NULL if that fails. */
char *rd_shm_view(const rd_shm *shm, rd_window *window, uint64_t offset, size_t most,
                  size_t needed);

/* ---- packets.c */

rd_packet *rd_shm_reserve(rd_link *link, enum rd_packet_kind kind, rd_cursor *payload, size_t size);
void rd_shm_commit(rd_link *link, rd_packet *packet, enum rd_packet_kind kind, size_t size);
bool rd_shm_send_eager(rd_task *task);
size_t rd_shm_fragment_limit(const rd_link *link);
void rd_shm_poll(rd_link *link, bool thorough);

/* ---- pull.c */

/* The address of a send's bytes, or NULL unless they lie in one piece. */
const char *rd_shm_source(const rd_task *task);
uint64_t rd_shm_expose(const rd_task *task);
bool rd_shm_can_read(rd_link *link); /* through the kernel */
bool rd_shm_choose_pull(rd_task *task);
enum rd_pull_result rd_shm_read_slice(rd_task *task);
void rd_shm_withdraw(rd_task *task);
/* Whether a peer may still be reading a withdrawn message there. Ask once it has no `users`. */
bool rd_shm_multicast_is_lent(rd_shm *shm);

/* ---- publish.c */

bool rd_shm_publish(rd_task *first);

/* ---- records.c */

void rd_shm_handle_subscribe(rd_link *link, const rd_packet *packet);
/* Hands the peer's next record to the core. False if there is none, or a packet has to go first. */
bool rd_shm_read_record(rd_link *link);

/* ---- multicast.c */

/* Copies a ready send to the multicast buffer, if those behind it in the queue have its bytes, or
 * if that has proved faster. */
void rd_shm_stage(rd_task *task);

/* ---- fill.c */

/* Writes the payload of the packet that was just reserved. */
void rd_shm_fill(const rd_link *link, rd_cursor *cursor, char *into, size_t count);

/* ---- trials.c */

bool rd_shm_prefers_pull(const rd_task *task, bool from_heap);
bool rd_shm_prefers_staging(const rd_task *task); /* for a single reader */
void rd_shm_set_example(const rd_task *task, bool from_heap);
void rd_shm_learn(rd_op *op);

#endif
