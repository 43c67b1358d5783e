/* Open and close the route: find each link's parts of the segment. */
#include "route.h"

#include <errno.h>
#include <stdlib.h>

static size_t front_bytes(const rd_segment_layout *layout)
{
    return (1 + layout->ranks) * sizeof(rd_status_block) + layout->ranks * sizeof(rd_cards);
}

static size_t inbox_bytes(const rd_segment_layout *layout)
{
    return layout->ranks * layout->channel_bytes;
}

static void take_link(rd_shm *shm, rd_link *link, int local_rank)
{
    rd_shm_peer *peer = &shm->peers[link->rank];
    char *channel = shm->inbox + (size_t)local_rank * shm->layout.channel_bytes;
    link->local_rank = local_rank;
    peer->received = rd_shm_attach(shm, &peer->in, channel);
    if (peer == shm->self)
        peer->sent = rd_shm_attach(shm, &peer->out, channel);
    link->route = &shm->route;
    link->route_state = peer;
    rd_shm_attach_swap_buffers(link, false);
    link->status = (rd_status_block *)shm->front + 1 + local_rank;
}

/* A packet to a peer has arrived once it is committed. One to ourselves has yet to be read. */
static bool busy(rd_route *route)
{
    const rd_shm_peer *self = ((rd_shm *)route)->self;
    return self->out.slot != self->in.slot;
}

static bool has_exited(const rd_link *link)
{
    return rd_claimant(rd_shm_of(link)->fd, link->local_rank) < 0;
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
        .publish = rd_shm_publish,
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
    shm->engine = engine;
    shm->self = &shm->peers[engine->rank];
    shm->bounce_buffer = aligned_alloc(64, RD_BOUNCE_BYTES);
    int32_t own = shm->local_rank = local_ranks[engine->rank];
    shm->front = rd_map(fd, layout->status_blocks, front_bytes(layout), true, false);
    shm->inbox = rd_map(fd, layout->inboxes + (size_t)own * inbox_bytes(layout),
                        inbox_bytes(layout), true, false);
    if (!shm->bounce_buffer || !shm->front || !shm->inbox || !rd_claim(fd, own)) {
        int reason = errno;
        rd_shm_close(shm);
        errno = reason;
        return NULL;
    }
    for (int32_t rank = 0; rank < engine->size; rank++)
        if (local_ranks[rank] >= 0)
            take_link(shm, &engine->links[rank], local_ranks[rank]);
    engine->status = engine->links[engine->rank].status;
    engine->roll = (rd_roll *)shm->front;
    engine->cards = (rd_cards *)((rd_status_block *)shm->front + 1 + layout->ranks);
    engine->local_size = (int32_t)layout->ranks;
    engine->traffic.sparse = layout->sparse;
    show_alive(shm, engine->status);
    return shm;
}

void rd_shm_close(rd_shm *shm)
{
    for (rd_shm_peer *peer = shm->peers; peer < shm->peers + shm->size; peer++) {
        rd_unmap(peer->heap.address, peer->heap.bytes);
        rd_unmap(peer->multicast.address, peer->multicast.bytes);
        rd_unmap(peer->subscription.bulletin, RD_BULLETIN_BYTES);
        if (peer != shm->self)
            rd_unmap(peer->out.slots, shm->layout.channel_bytes);
    }
    rd_unmap(shm->publisher.bulletin, RD_BULLETIN_BYTES);
    rd_unmap(shm->front, front_bytes(&shm->layout));
    rd_unmap(shm->inbox, inbox_bytes(&shm->layout));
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
        shm->heap = rd_map(shm->fd, rd_heap_offset(shm, shm->local_rank), bytes, true, true);
    rd_unlock(engine);
    return shm->heap;
}
