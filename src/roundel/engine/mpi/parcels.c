/* Send and receive packets, in buffers of our own. */
#include <stdlib.h>

#include "route.h"

enum {
    PARCELS_PER_PEER = 8,
    MOST_SPARES = 32,
    MOST_PER_POLL = 256,
    LAST_PACKET = 255, /* a kind that the engine never sees */
    HEAD = offsetof(rd_parcel, payload) - offsetof(rd_parcel, sender),
};

_Static_assert(HEAD == 8 + sizeof(rd_packet), "no padding travels");

static rd_parcel *first(const rd_node *list)
{
    return rd_list_empty(list) ? NULL : RD_OWNER(list->next, rd_parcel, node);
}

static void free_parcel(rd_parcel *parcel)
{
    rd_list_remove(&parcel->node);
    free(parcel);
}

static rd_parcel *take_spare(rd_mpi_route *route)
{
    if (!route->spare_count) {
        rd_parcel *parcel = aligned_alloc(64, sizeof *parcel);
        if (!parcel) {
            rd_mpi_exhaust(route);
            return NULL;
        }
        rd_list_init(&parcel->node);
        parcel->packet = (rd_packet){0};
        return parcel;
    }
    rd_parcel *parcel = RD_OWNER(route->spares.previous, rd_parcel, node); /* the warmest */
    rd_list_remove(&parcel->node);
    route->spare_count--;
    return parcel;
}

static void recycle(rd_mpi_route *route, rd_parcel *parcel)
{
    if (route->spare_count == MOST_SPARES) {
        free_parcel(parcel);
    } else {
        rd_list_move(&route->spares, &parcel->node);
        route->spare_count++;
    }
}

/* ---- Sending */

rd_packet *rd_mpi_reserve(rd_route *seam, rd_link *link, size_t size, char **payload)
{
    (void)size;
    rd_mpi_route *route = rd_mpi_of(seam);
    bool room = route->peers[link->rank].parcel_count < PARCELS_PER_PEER && rd_mpi_allowed(route);
    rd_parcel *parcel = room ? take_spare(route) : NULL;
    if (!parcel)
        return NULL;
    *payload = parcel->payload;
    return &parcel->packet;
}

void rd_mpi_commit(rd_route *seam, rd_link *link, rd_packet *packet)
{
    rd_mpi_route *route = rd_mpi_of(seam);
    rd_mpi_peer *peer = &route->peers[link->rank];
    rd_parcel *parcel = RD_OWNER(packet, rd_parcel, packet);
    size_t bytes = HEAD + (packet->inline_size == RD_OUT_OF_LINE ? packet->size : 0);
    parcel->sender = route->engine->rank;
    parcel->serial = peer->sent++;
    if (route->silent || route->fault.code ||
        !rd_mpi_send(route, &parcel->sender, bytes, link->rank, 0, &parcel->request) ||
        !rd_mpi_pending(route, &parcel->request, NULL)) {
        recycle(route, parcel);
        return;
    }
    rd_list_append(&peer->parcels, &parcel->node);
    if (!peer->parcel_count++)
        rd_list_append(&route->unsettled, &peer->node);
}

/* MPI moves a parcel only while it is called. If the send ended now, its caller might leave, and
 * the receiver would wait for that rank's next call. */
void rd_mpi_finish_send(rd_route *seam, rd_task *task)
{
    rd_mpi_route *route = rd_mpi_of(seam);
    rd_mpi_peer *peer = &route->peers[task->link->rank];
    if (!peer->parcel_count && !route->fault.code) {
        rd_task_finish(task);
        return;
    }
    task->state = RD_LEAVING;
    task->place = peer->sent - 1;
    rd_list_move(&peer->tasks, &task->node);
}

static void settle(rd_mpi_route *route, rd_mpi_peer *peer)
{
    rd_parcel *parcel;
    while ((parcel = first(&peer->parcels)) && !rd_mpi_pending(route, &parcel->request, NULL)) {
        recycle(route, parcel);
        peer->parcel_count--;
        route->engine->activity++;
    }
    if (!parcel)
        rd_list_remove(&peer->node);
    RD_EACH(rd_task, task, &peer->tasks, node) {
        if (route->fault.code || (parcel && (int32_t)((uint32_t)task->place - parcel->serial) >= 0))
            return;
        rd_task_finish(task);
    }
}

void rd_mpi_poll_parcels(rd_mpi_route *route)
{
    RD_EACH(rd_mpi_peer, peer, &route->unsettled, node)
        settle(route, peer);
}

void rd_mpi_fall_silent(rd_mpi_route *route)
{
    rd_engine *engine = route->engine;
    for (rd_link *link = engine->links; link < engine->links + engine->size; link++) {
        if (link->place >= 0)
            continue;
        rd_parcel *parcel = take_spare(route);
        if (!parcel)
            return;
        parcel->packet = (rd_packet){.kind = LAST_PACKET};
        rd_mpi_commit(&route->seam, link, &parcel->packet);
    }
    route->silent = true;
}

/* ---- Receiving */

/* Handles a parcel's packet, if that is whole and its sender's next. So a long packet from a
 * stalled rank holds up no other rank's. */
static bool deliver(rd_mpi_route *route, rd_parcel *parcel)
{
    if (parcel->pending && (parcel->pending = rd_mpi_pending(route, &parcel->request, NULL)))
        return false;
    if (route->fault.code || parcel->serial != route->peers[parcel->sender].received)
        return false;
    route->peers[parcel->sender].received++;
    const rd_packet *packet = &parcel->packet;
    if (packet->kind == LAST_PACKET)
        route->silent_peers++;
    else
        rd_handle_packet(&route->engine->links[parcel->sender], packet,
                         packet->inline_size == RD_OUT_OF_LINE ? parcel->payload : packet->bytes);
    recycle(route, parcel);
    rd_run_ready(route->engine);
    return true;
}

/* Packets are probed for, since receives from any source are not to be trusted: in MPICH 5.0
 * over UCX, one that finds its message waiting never ends. */
static rd_parcel *fetch(rd_mpi_route *route)
{
    rd_handle message = 0;
    if (route->fault.code || !rd_mpi_probe(route, &message))
        return NULL;
    rd_parcel *parcel = take_spare(route);
    if (!parcel)
        return NULL;
    parcel->pending = rd_mpi_receive_probed(route, &parcel->sender, HEAD + RD_MPI_CELL, &message,
                                            &parcel->request);
    rd_list_append(&route->arriving, &parcel->node);
    route->engine->activity++;
    return parcel;
}

/* Unless `thorough`, one packet is enough. It may end the call, and a further look takes time. */
void rd_mpi_poll_arrivals(rd_mpi_route *route, bool thorough)
{
    bool delivered = false;
    RD_EACH(rd_parcel, parcel, &route->arriving, node)
        delivered |= deliver(route, parcel);
    rd_parcel *parcel;
    for (int left = thorough ? MOST_PER_POLL : !delivered; left-- && (parcel = fetch(route));)
        deliver(route, parcel);
}

void rd_mpi_free_parcels(rd_mpi_route *route)
{
    RD_EACH(rd_parcel, spare, &route->spares, node)
        free_parcel(spare);
}
