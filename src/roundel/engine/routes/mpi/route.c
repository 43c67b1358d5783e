/* Open the route, poll it, and close it. */
#include "route.h"

#include <stdlib.h>

/* A thread that may not call MPI would wait for ever. A fault with no error code says so. */
static void poll(rd_route *base, bool thorough)
{
    rd_mpi_route *route = rd_mpi_of(base);
    bool allowed = rd_mpi_allowed(route);
    if (allowed) {
        rd_mpi_poll_sends(route);
        rd_mpi_poll_arrivals(route, thorough);
    } else {
        rd_fault fault = rd_fault_of(RD_ROUTE_FAILED, route->engine->rank);
        rd_fail_everything(route->engine, &fault);
    }
    if (!rd_list_empty(&route->transfers))
        rd_mpi_poll_transfers(route);
    if (route->fault.code)
        rd_fail_everything(route->engine, &route->fault);
}

static bool busy(rd_route *base)
{
    rd_mpi_route *route = rd_mpi_of(base);
    return !rd_list_empty(&route->sending) || !rd_list_empty(&route->arriving) ||
           !rd_list_empty(&route->transfers);
}

static void release(rd_mpi_route *route)
{
    rd_mpi_free_buffers(route);
    free(route->peers);
    free(route);
}

static const rd_direct_ops direct_ops = {
    .shortest = RD_MPI_PAYLOAD + 1,
    .receive = rd_mpi_receive_direct,
    .send = rd_mpi_send_direct,
};

static const rd_route interface = {
    .reserve = rd_mpi_reserve,
    .commit = rd_mpi_commit,
    .poll = poll,
    .busy = busy,
    .finish_send = rd_mpi_finish_send,
    .reclaim = rd_mpi_reclaim,
    .direct = &direct_ops,
    .max_payload = RD_MPI_PAYLOAD,
};

static void take_links(rd_mpi_route *route)
{
    rd_engine *engine = route->engine;
    rd_lock(engine);
    rd_set_network(engine, &route->base);
    for (int32_t rank = 0; rank < engine->size; rank++) {
        rd_list_init(&route->peers[rank].node);
        rd_list_init(&route->peers[rank].buffers);
        rd_list_init(&route->peers[rank].tasks);
        route->silent_peers += engine->links[rank].route != &route->base;
    }
    rd_unlock(engine);
}

rd_mpi_route *rd_mpi_open(rd_engine *engine, const rd_mpi_library *mpi)
{
    rd_mpi_route *route = malloc(sizeof *route);
    if (!route)
        return NULL;
    *route = (rd_mpi_route){
        .base = interface,
        .mpi = *mpi,
        .engine = engine,
        .owner = pthread_self(),
        .peers = calloc((size_t)engine->size, sizeof *route->peers),
    };
    rd_node *lists[] = {&route->sending, &route->spares, &route->arriving, &route->transfers};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        rd_list_init(lists[i]);
    for (int16_t tag = RD_MPI_TAGS; tag; tag--)
        route->free_tags[route->free_tag_count++] = tag;
    if (!route->peers) {
        release(route);
        return NULL;
    }
    take_links(route);
    return route;
}

/* A message that nobody receives makes MPI_Finalize complain or hang, and could reach a later
 * communicator. So each rank ends with a last packet to every peer, and reads up to theirs. */
enum rd_mpi_closing rd_mpi_close(rd_mpi_route *route)
{
    rd_engine *engine = route->engine;
    if (!rd_mpi_allowed(route))
        return RD_MPI_OPEN;
    rd_lock(engine);
    rd_progress(engine, true);
    if (!route->silent && !engine->traffic.backlogged)
        rd_mpi_fall_silent(route);
    bool quiet = route->silent && route->silent_peers == engine->size && !busy(&route->base);
    enum rd_mpi_closing state = route->fault.code ? RD_MPI_BROKEN
                                : quiet           ? RD_MPI_CLOSED
                                                  : RD_MPI_OPEN;
    if (state == RD_MPI_CLOSED) {
        rd_set_network(engine, NULL);
        release(route);
    }
    rd_unlock(engine);
    return state;
}
