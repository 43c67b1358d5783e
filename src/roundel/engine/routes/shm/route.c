/* Open and close the route: find each link's parts of the segment. */
#include "route.h"

#include <errno.h>
#include <stdlib.h>

/* A rank reads little but its own inbox, so the kernel maps not much more of the others' than it
 * writes. Readers and writers are local ranks. */
static char *inbox(const rd_shm *shm, int reader)
{
    return shm->segment + shm->layout.inboxes + (size_t)reader * shm->layout.inbox_bytes;
}

static rd_counters *counters(const rd_shm *shm, int writer, int reader)
{
    return (rd_counters *)inbox(shm, reader) + writer;
}

static rd_ring ring_between(const rd_shm *shm, int writer, int reader)
{
    const rd_segment_layout *layout = &shm->layout;
    char *bytes = inbox(shm, reader) + layout->inbox_bytes - layout->ranks * layout->ring_bytes;
    rd_packet *slots = (rd_packet *)bytes - layout->ranks * layout->slots;
    return (rd_ring){
        .slots = slots + (size_t)writer * layout->slots,
        .bytes = bytes + (size_t)writer * layout->ring_bytes,
        .consumed = &counters(shm, reader, writer)->consumed,
        .slot_capacity = layout->slots,
        .byte_capacity = layout->ring_bytes,
    };
}

static char *swap_buffer_between(const rd_shm *shm, int writer, int reader, int index)
{
    char *end = (char *)ring_between(shm, 0, reader).slots;
    return end - (size_t)(writer * RD_SWAP_BUFFERS / 2 + index + 1) * shm->layout.swap_bytes;
}

/* Each of two ranks starts with half of their swap buffers, which lie in the other's inbox. */
static void share_swap_buffers(const rd_shm *shm, rd_swap_buffers *buffers, int own, int other)
{
    for (int index = 0; index < RD_SWAP_BUFFERS / 2; index++) {
        int ours = 2 * index + (own > other), theirs = ours ^ 1;
        buffers->addresses[ours] = swap_buffer_between(shm, own, other, index);
        buffers->addresses[theirs] = swap_buffer_between(shm, other, own, index);
        rd_swap_push(buffers, (uint8_t)ours, 0);
    }
}

static void take_link(rd_shm *shm, rd_link *link, int own, int other)
{
    rd_shm_peer *peer = &shm->peers[link->rank];
    *peer = (rd_shm_peer){
        .out = ring_between(shm, own, other),
        .in = ring_between(shm, other, own),
        .local_rank = other,
        .ours = counters(shm, own, other),
        .theirs = counters(shm, other, own),
    };
    if (own != other && shm->layout.swap_bytes)
        share_swap_buffers(shm, &peer->swap, own, other);
    link->route = &shm->route;
    link->route_state = peer;
    link->status = (rd_status_block *)(shm->segment + shm->layout.status_blocks) + other;
}

/* A packet to a peer has arrived once it is committed. One to ourselves has yet to be read. */
static bool busy(rd_route *route)
{
    const rd_shm_peer *self = ((rd_shm *)route)->self;
    return self->out.slot != self->in.slot;
}

static bool has_exited(const rd_link *link)
{
    return rd_claimant(rd_shm_of(link)->fd, rd_shm_peer_of(link)->local_rank) < 0;
}

static void end_op(rd_op *op)
{
    if (op->pull.timed_from)
        rd_shm_learn(op);
    ((rd_shm *)op->pull.route)->multicast.users -= op->pull.staged;
    op->pull = (rd_pull_state){0};
}

static const rd_pull_ops pull_ops = {
    .stage = rd_shm_stage,
    .expose = rd_shm_expose,
    .choose = rd_shm_choose_pull,
    .read_slice = rd_shm_read_slice,
    .end_op = end_op,
};

static rd_route route_for(const rd_segment_layout *layout)
{
    return (rd_route){
        .reserve = rd_shm_reserve,
        .commit = rd_shm_commit,
        .poll_link = rd_shm_poll,
        .busy = busy,
        .send_eager = rd_shm_send_eager,
        .fragment_limit = rd_shm_fragment_limit,
        .reclaim = rd_shm_withdraw,
        .has_exited = has_exited,
        .pull = &pull_ops,
        /* Any payload must fit a swap buffer. segment.py makes those at most half a ring. */
        .max_payload = layout->swap_bytes ? layout->swap_bytes : layout->ring_bytes / 2,
    };
}

static void show_alive(rd_shm *shm, rd_status_block *status)
{
    status->cookie = shm->cookie;
    status->cookie_address = (uintptr_t)&shm->cookie;
    /* Pairs with the loads in watchdog.c: whoever sees RD_ALIVE finds our claim made. */
    atomic_store(&status->life, RD_ALIVE);
}

rd_shm *rd_shm_open(rd_engine *engine, int fd, const rd_segment_layout *layout,
                    const int32_t *local_ranks, uint64_t cookie)
{
    rd_shm *shm = calloc(1, sizeof *shm + (size_t)engine->size * sizeof *shm->peers);
    if (!shm)
        return NULL;
    *shm = (rd_shm){.route = route_for(layout), .fd = fd, .layout = *layout, .cookie = cookie};
    shm->size = engine->size;
    shm->self = &shm->peers[engine->rank];
    shm->bounce_buffer = aligned_alloc(64, RD_BOUNCE_BYTES);
    shm->segment = rd_map(fd, 0, layout->heaps, true, false);
    int32_t own = local_ranks[engine->rank];
    if (!shm->bounce_buffer || !shm->segment || !rd_claim(fd, own)) {
        int reason = errno;
        rd_shm_close(shm);
        errno = reason;
        return NULL;
    }
    for (int32_t rank = 0; rank < engine->size; rank++)
        if (local_ranks[rank] >= 0)
            take_link(shm, &engine->links[rank], own, local_ranks[rank]);
    engine->status = engine->links[engine->rank].status;
    show_alive(shm, engine->status);
    return shm;
}

void rd_shm_close(rd_shm *shm)
{
    for (int32_t rank = 0; rank < shm->size; rank++)
        rd_unmap(shm->peers[rank].heap, shm->layout.heap_bytes);
    rd_unmap(shm->segment, shm->layout.heaps);
    rd_unmap(shm->heap, shm->layout.heap_bytes);
    free(shm->bounce_buffer);
    free(shm);
}

char *rd_shm_heap(rd_engine *engine)
{
    rd_shm *shm = rd_shm_of(&engine->links[engine->rank]);
    size_t bytes = shm->layout.heap_bytes;
    rd_lock(engine);
    if (!shm->heap && bytes)
        shm->heap = rd_map(shm->fd, rd_heap_offset(shm, shm->self), bytes, true, true);
    rd_unlock(engine);
    return shm->heap;
}
