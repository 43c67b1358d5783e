/* Map the parts of the segment that belong to peers, each when it is first needed. Mapping them all
 * would take address space for every pair of ranks. */
#include "route.h"

enum { NARROWEST_WINDOW = 256 << 10 };

/* The ring's bytes end the channel, and the swap buffers come before them. */
rd_counters *rd_shm_attach(const rd_shm *shm, rd_ring *ring, char *channel)
{
    const rd_segment_layout *layout = &shm->layout;
    rd_counters *counters = (rd_counters *)((rd_packet *)channel + layout->slots);
    char *packed = (char *)(counters + 1),
         *last = channel + layout->channel_bytes - layout->ring_bytes;
    *ring = (rd_ring){
        .slots = (rd_packet *)channel,
        .bytes = layout->swap_bytes ? last : packed,
        .consumed = &counters->consumed,
        .slot_capacity = layout->slots,
        .byte_capacity = layout->ring_bytes,
    };
    return counters;
}

/* Each of two ranks starts with those in the channel that it sends on. One comes back only after it
 * was sent, so that channel is mapped by then. */
void rd_shm_attach_swap_buffers(const rd_link *link, bool outgoing)
{
    const rd_shm *shm = rd_shm_of(link);
    rd_shm_peer *peer = rd_shm_peer_of(link);
    if (peer == shm->self || !shm->layout.swap_bytes)
        return;
    char *end = outgoing ? peer->out.bytes : peer->in.bytes;
    for (int index = 0; index < RD_SWAP_BUFFERS / 2; index++) {
        int number = 2 * index + ((shm->local_rank > link->local_rank) == outgoing);
        peer->swap.addresses[number] = end - (size_t)(index + 1) * shm->layout.swap_bytes;
        if (outgoing)
            rd_swap_push(&peer->swap, (uint8_t)number, 0);
    }
}

bool rd_shm_connect(rd_link *link)
{
    const rd_shm *shm = rd_shm_of(link);
    rd_shm_peer *peer = rd_shm_peer_of(link);
    const rd_segment_layout *layout = &shm->layout;
    uint64_t index = (uint64_t)link->local_rank * layout->ranks + (uint64_t)shm->local_rank;
    char *channel = rd_map(shm->fd, layout->inboxes + index * layout->channel_bytes,
                           layout->channel_bytes, true, false);
    link->engine->health.exhausted |= !channel;
    if (channel) {
        peer->sent = rd_shm_attach(shm, &peer->out, channel);
        rd_shm_attach_swap_buffers(link, true);
    }
    return channel;
}

char *rd_shm_view(const rd_shm *shm, rd_window *window, uint64_t offset, size_t most, size_t needed)
{
    if (needed <= window->bytes)
        return window->address;
    size_t bytes = NARROWEST_WINDOW;
    while (bytes < needed)
        bytes *= 2;
    bytes = rd_min(bytes, most);
    bool own = window == &shm->self->multicast;
    char *address = needed > most     ? NULL
                    : window->address ? rd_remap(window->address, window->bytes, bytes)
                                      : rd_map(shm->fd, offset, bytes, own, false);
    if (address)
        *window = (rd_window){address, bytes};
    return address;
}
