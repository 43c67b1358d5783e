/* Send and receive packets, in bounce buffers. */
#include <stdlib.h>

#include "route.h"

enum {
    BUFFERS_PER_PEER = 8,
    MOST_SPARES = 32,
    MOST_PER_POLL = 256,
    LAST_PACKET = 255, /* a kind that the engine never sees */
    HEAD = offsetof(rd_mpi_buffer, payload) - offsetof(rd_mpi_buffer, sender),
};

_Static_assert(HEAD == 8 + sizeof(rd_packet), "no padding travels");

static rd_mpi_buffer *first(const rd_node *list)
{
    return rd_list_empty(list) ? NULL : RD_OWNER(list->next, rd_mpi_buffer, node);
}

static void free_buffer(rd_mpi_buffer *buffer)
{
    rd_list_remove(&buffer->node);
    free(buffer);
}

static rd_mpi_buffer *take_spare(rd_mpi_route *route)
{
    if (!route->spare_count) {
        rd_mpi_buffer *buffer = aligned_alloc(64, sizeof *buffer);
        if (!buffer) {
            rd_mpi_exhaust(route);
            return NULL;
        }
        rd_list_init(&buffer->node);
        buffer->packet = (rd_packet){0};
        return buffer;
    }
    rd_mpi_buffer *buffer = RD_OWNER(route->spares.previous, rd_mpi_buffer, node); /* the warmest */
    rd_list_remove(&buffer->node);
    route->spare_count--;
    return buffer;
}

static void recycle(rd_mpi_route *route, rd_mpi_buffer *buffer)
{
    if (route->spare_count == MOST_SPARES) {
        free_buffer(buffer);
    } else {
        rd_list_move(&route->spares, &buffer->node);
        route->spare_count++;
    }
}

/* ---- Sending */

rd_packet *rd_mpi_reserve(rd_link *link, enum rd_packet_kind kind, rd_cursor *payload, size_t size)
{
    rd_mpi_route *route = rd_mpi_of(link->route);
    bool room = route->peers[link->rank].buffer_count < BUFFERS_PER_PEER && rd_mpi_allowed(route);
    rd_mpi_buffer *buffer = room ? take_spare(route) : NULL;
    if (!buffer)
        return NULL;
    rd_cursor_gather(payload, rd_fits_inline(kind, size) ? buffer->packet.bytes : buffer->payload,
                     size);
    return &buffer->packet;
}

static void send_packet(rd_link *link, rd_packet *packet)
{
    rd_mpi_route *route = rd_mpi_of(link->route);
    rd_mpi_peer *peer = &route->peers[link->rank];
    rd_mpi_buffer *buffer = RD_OWNER(packet, rd_mpi_buffer, packet);
    size_t bytes = HEAD + (packet->inline_size == RD_OUT_OF_LINE ? packet->size : 0);
    buffer->sender = route->engine->rank;
    buffer->serial = peer->sent++;
    if (route->silent || route->fault.code ||
        !rd_mpi_send(route, &buffer->sender, bytes, link->rank, 0, &buffer->request) ||
        !rd_mpi_pending(route, &buffer->request, NULL)) {
        recycle(route, buffer);
        return;
    }
    rd_list_append(&peer->buffers, &buffer->node);
    if (!peer->buffer_count++)
        rd_list_append(&route->sending, &peer->node);
}

void rd_mpi_commit(rd_link *link, rd_packet *packet, enum rd_packet_kind kind, size_t size)
{
    rd_seal(packet, kind, size, RD_OUT_OF_LINE);
    send_packet(link, packet);
}

/* MPI moves a packet only while it is called. If the send ended now, its caller might leave, and
 * the receiver would wait for that rank's next call. */
void rd_mpi_finish_send(rd_task *task)
{
    rd_mpi_route *route = rd_mpi_of(task->link->route);
    rd_mpi_peer *peer = &route->peers[task->link->rank];
    if (!peer->buffer_count && !route->fault.code) {
        rd_task_finish(task);
        return;
    }
    task->state = RD_LEAVING;
    task->last_packet = peer->sent - 1;
    rd_list_move(&peer->tasks, &task->node);
}

static void poll_sends_to(rd_mpi_route *route, rd_mpi_peer *peer)
{
    rd_mpi_buffer *buffer;
    while ((buffer = first(&peer->buffers)) && !rd_mpi_pending(route, &buffer->request, NULL)) {
        recycle(route, buffer);
        peer->buffer_count--;
        route->engine->activity++;
    }
    if (!buffer)
        rd_list_remove(&peer->node);
    RD_EACH(rd_task, task, &peer->tasks, node) {
        if (route->fault.code || (buffer && (int32_t)(task->last_packet - buffer->serial) >= 0))
            return;
        rd_task_finish(task);
    }
}

void rd_mpi_poll_sends(rd_mpi_route *route)
{
    RD_EACH(rd_mpi_peer, peer, &route->sending, node)
        poll_sends_to(route, peer);
}

void rd_mpi_fall_silent(rd_mpi_route *route)
{
    rd_engine *engine = route->engine;
    for (rd_link *link = engine->links; link < engine->links + engine->size; link++) {
        if (link->route != &route->base)
            continue;
        rd_mpi_buffer *buffer = take_spare(route);
        if (!buffer)
            return;
        buffer->packet = (rd_packet){.kind = LAST_PACKET};
        send_packet(link, &buffer->packet);
    }
    route->silent = true;
}

/* ---- Receiving */

/* Handles a buffer's packet, if that is whole and its sender's next. So a long packet from a
 * stalled rank holds up no other rank's. */
static bool deliver(rd_mpi_route *route, rd_mpi_buffer *buffer)
{
    if (buffer->pending && (buffer->pending = rd_mpi_pending(route, &buffer->request, NULL)))
        return false;
    if (route->fault.code || buffer->serial != route->peers[buffer->sender].received)
        return false;
    route->peers[buffer->sender].received++;
    const rd_packet *packet = &buffer->packet;
    if (packet->kind == LAST_PACKET)
        route->silent_peers++;
    else
        rd_handle_packet(&route->engine->links[buffer->sender], packet,
                         packet->inline_size == RD_OUT_OF_LINE ? buffer->payload : packet->bytes);
    recycle(route, buffer);
    rd_run_ready(route->engine);
    return true;
}

/* Packets are probed for, since receives from any source are not to be trusted: in MPICH 5.0
 * over UCX, one that finds its message waiting never ends. */
static rd_mpi_buffer *fetch(rd_mpi_route *route)
{
    rd_handle message = 0;
    if (route->fault.code || !rd_mpi_probe(route, &message))
        return NULL;
    rd_mpi_buffer *buffer = take_spare(route);
    if (!buffer)
        return NULL;
    buffer->pending = rd_mpi_receive_probed(route, &buffer->sender, HEAD + RD_MPI_PAYLOAD, &message,
                                            &buffer->request);
    rd_list_append(&route->arriving, &buffer->node);
    route->engine->activity++;
    return buffer;
}

/* Unless `thorough`, one packet is enough. It may end the call, and a further look takes time. */
void rd_mpi_poll_arrivals(rd_mpi_route *route, bool thorough)
{
    bool delivered = false;
    RD_EACH(rd_mpi_buffer, buffer, &route->arriving, node)
        delivered |= deliver(route, buffer);
    rd_mpi_buffer *buffer;
    for (int left = thorough ? MOST_PER_POLL : !delivered; left-- && (buffer = fetch(route));)
        deliver(route, buffer);
}

void rd_mpi_free_buffers(rd_mpi_route *route)
{
    RD_EACH(rd_mpi_buffer, spare, &route->spares, node)
        free_buffer(spare);
}
