/* Send packets through buffers of our own, and receive them into slots posted in advance. */
#include <stdlib.h>

#include "route.h"

enum {
    PARCELS_PER_PEER = 4, /* fewer than its slots, so a stalled rank can't take them all */
    MOST_SPARES = 32,
    SWEEP_EVERY = 128,
    LAST_PACKET = 255, /* a kind that the engine never sees */
    HEAD = offsetof(rd_parcel, payload) - offsetof(rd_parcel, sender),
};

_Static_assert(HEAD == 8 + sizeof(rd_packet), "no padding travels");

static rd_parcel *first(const rd_node *list)
{
    return rd_list_empty(list) ? NULL : RD_OWNER(list->next, rd_parcel, node);
}

static rd_parcel *new_parcel(void)
{
    rd_parcel *parcel = aligned_alloc(64, sizeof *parcel);
    if (parcel) {
        rd_list_init(&parcel->node);
        parcel->pending = parcel->full = false;
        parcel->packet = (rd_packet){0};
    }
    return parcel;
}

static void free_parcel(rd_parcel *parcel)
{
    rd_list_remove(&parcel->node);
    free(parcel);
}

/* ---- Sending */

static rd_parcel *take_spare(rd_mpi_route *route)
{
    if (!route->spare_count) {
        rd_parcel *parcel = new_parcel();
        route->engine->exhausted |= !parcel;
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
        if (!parcel) {
            rd_fault fault = rd_fault_of(RD_EXHAUSTED, engine->rank);
            rd_mpi_break(route, &fault);
            return;
        }
        parcel->packet = (rd_packet){.kind = LAST_PACKET};
        rd_mpi_commit(&route->seam, link, &parcel->packet);
    }
    route->silent = true;
}

/* ---- Receiving */

static void post(rd_mpi_route *route, rd_parcel *slot)
{
    slot->full = false;
    slot->pending = rd_mpi_receive(route, &slot->sender, HEAD + RD_MPI_CELL,
                                   (int)route->mpi.any_source, 0, &slot->request);
    rd_list_move(&route->slots, &slot->node);
}

bool rd_mpi_open_slots(rd_mpi_route *route)
{
    for (int i = 0; i < RD_MPI_SLOTS; i++) {
        rd_parcel *slot = new_parcel();
        if (!slot)
            return false;
        post(route, slot);
    }
    return true;
}

/* Handles a slot's packet, if that has come and is its sender's next. */
static bool receive(rd_mpi_route *route, rd_parcel *slot)
{
    if (slot->pending && !rd_mpi_pending(route, &slot->request, NULL)) {
        slot->pending = false;
        slot->full = !route->fault.code;
    }
    if (!slot->full || slot->serial != route->peers[slot->sender].received)
        return false;
    route->peers[slot->sender].received++;
    const rd_packet *packet = &slot->packet;
    if (packet->kind == LAST_PACKET)
        route->silent_peers++;
    else
        rd_handle_packet(&route->engine->links[slot->sender], packet,
                         packet->inline_size == RD_OUT_OF_LINE ? slot->payload : packet->bytes);
    rd_run_ready(route->engine);
    post(route, slot);
    return true;
}

/* Slots are matched in order, so the first is the one to watch. But a long packet from a stalled
 * rank can stay half there, and now and then a sweep lets the other ranks' packets pass it. */
void rd_mpi_poll_slots(rd_mpi_route *route, bool thorough)
{
    for (int left = thorough ? 16 * RD_MPI_SLOTS : 1; receive(route, first(&route->slots));)
        if (!--left)
            return;
    if (++route->idle_polls % SWEEP_EVERY)
        return;
    rd_node *at = route->slots.next;
    for (int left = RD_MPI_SLOTS; left--;) {
        rd_parcel *slot = RD_OWNER(at, rd_parcel, node);
        at = at->next;
        if (receive(route, slot))
            route->idle_polls = SWEEP_EVERY - 1; /* more may be held up */
    }
}

/* No packet can come any more, so each cancellation succeeds without a peer's help. */
void rd_mpi_free_parcels(rd_mpi_route *route)
{
    RD_EACH(rd_parcel, slot, &route->slots, node) {
        if (slot->pending)
            rd_mpi_cancel(route, &slot->request);
        while (slot->pending && !route->fault.code)
            slot->pending = rd_mpi_pending(route, &slot->request, NULL);
        if (!slot->pending)
            free_parcel(slot);
    }
    RD_EACH(rd_parcel, spare, &route->spares, node)
        free_parcel(spare);
}
