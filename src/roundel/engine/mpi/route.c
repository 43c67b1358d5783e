/* Open and close the route, and make its calls to MPI. */
#include "route.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_ERROR = 4096 }; /* above any library's MPI_MAX_ERROR_STRING */

/* Under MPI_THREAD_SERIALIZED, the routes of all jobs take turns. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static const rd_mpi_library *enter(const rd_mpi_route *route)
{
    if (route->mpi.threads == RD_ONE_AT_A_TIME)
        pthread_mutex_lock(&turn);
    return &route->mpi;
}

/* Ends what enter() began. True if the call between the two went well. */
static bool leave(rd_mpi_route *route, int error)
{
    if (error && !route->fault.code) {
        route->fault = rd_fault_of(RD_ROUTE_FAILED, route->engine->rank);
        char text[LONGEST_ERROR] = {0};
        route->mpi.error_string(error, text, &(int){0});
        memcpy(route->fault.texts, text, sizeof route->fault.texts);
        route->fault.lengths[0] = (uint64_t)error;
    }
    if (route->mpi.threads == RD_ONE_AT_A_TIME)
        pthread_mutex_unlock(&turn);
    return !error;
}

bool rd_mpi_allowed(const rd_mpi_route *route)
{
    return route->mpi.threads != RD_ONE_THREAD || pthread_equal(pthread_self(), route->owner);
}

void rd_mpi_exhaust(rd_mpi_route *route)
{
    if (!route->fault.code)
        route->fault = rd_fault_of(RD_EXHAUSTED, route->engine->rank);
}

bool rd_mpi_send(rd_mpi_route *route, const void *from, size_t bytes, int peer, int tag,
                 rd_handle *request)
{
    const rd_mpi_library *mpi = enter(route);
    return leave(route, mpi->isend(from, (int)bytes, mpi->byte, peer, tag, mpi->comm, request));
}

bool rd_mpi_receive(rd_mpi_route *route, void *into, size_t bytes, int peer, int tag,
                    rd_handle *request)
{
    const rd_mpi_library *mpi = enter(route);
    return leave(route, mpi->irecv(into, (int)bytes, mpi->byte, peer, tag, mpi->comm, request));
}

bool rd_mpi_probe(rd_mpi_route *route, rd_handle *message)
{
    int found = 0;
    rd_mpi_status unread;
    const rd_mpi_library *mpi = enter(route);
    int error = mpi->improbe((int)mpi->any_source, 0, mpi->comm, &found, message, &unread);
    return leave(route, error) && found;
}

bool rd_mpi_receive_probed(rd_mpi_route *route, void *into, size_t bytes, rd_handle *message,
                           rd_handle *request)
{
    const rd_mpi_library *mpi = enter(route);
    return leave(route, mpi->imrecv(into, (int)bytes, mpi->byte, message, request));
}

bool rd_mpi_pending(rd_mpi_route *route, rd_handle *request, rd_mpi_status *status)
{
    int ended = 0;
    rd_mpi_status unread;
    return leave(route, enter(route)->test(request, &ended, status ? status : &unread)) && !ended;
}

void rd_mpi_cancel(rd_mpi_route *route, rd_handle *request)
{
    leave(route, enter(route)->cancel(request));
}

int64_t rd_mpi_count(rd_mpi_route *route, const rd_mpi_status *status)
{
    int cancelled = 0, count = 0;
    leave(route, enter(route)->test_cancelled(status, &cancelled));
    if (!cancelled)
        leave(route, enter(route)->get_count(status, route->mpi.byte, &count));
    return cancelled ? -1 : count;
}

/* A thread that may not call MPI would wait for ever. A fault with no error code says so. */
static void poll(rd_route *seam, bool thorough)
{
    rd_mpi_route *route = rd_mpi_of(seam);
    bool allowed = rd_mpi_allowed(route);
    if (allowed) {
        rd_mpi_poll_parcels(route);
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

static bool busy(rd_route *seam)
{
    rd_mpi_route *route = rd_mpi_of(seam);
    return !rd_list_empty(&route->unsettled) || !rd_list_empty(&route->arriving) ||
           !rd_list_empty(&route->transfers);
}

static void release(rd_mpi_route *route)
{
    rd_mpi_free_parcels(route);
    free(route->peers);
    free(route);
}

rd_mpi_route *rd_mpi_open(rd_engine *engine, const rd_mpi_library *mpi)
{
    rd_mpi_route *route = malloc(sizeof *route);
    if (!route)
        return NULL;
    *route = (rd_mpi_route){
        .seam = {.cell = RD_MPI_CELL,
                 .direct_from = RD_MPI_CELL + 1,
                 .reserve = rd_mpi_reserve,
                 .commit = rd_mpi_commit,
                 .finish_send = rd_mpi_finish_send,
                 .poll = poll,
                 .busy = busy,
                 .receive_direct = rd_mpi_receive_direct,
                 .send_direct = rd_mpi_send_direct,
                 .abandon = rd_mpi_abandon},
        .mpi = *mpi,
        .engine = engine,
        .owner = pthread_self(),
        .peers = calloc((size_t)engine->size, sizeof *route->peers),
    };
    rd_node *lists[] = {&route->unsettled, &route->spares, &route->arriving, &route->transfers};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        rd_list_init(lists[i]);
    for (int16_t tag = RD_MPI_TAGS; tag; tag--)
        route->free_tags[route->free_tag_count++] = tag;
    for (int32_t rank = 0; route->peers && rank < engine->size; rank++) {
        rd_list_init(&route->peers[rank].node);
        rd_list_init(&route->peers[rank].parcels);
        rd_list_init(&route->peers[rank].tasks);
        route->silent_peers += engine->links[rank].place >= 0;
    }
    if (!route->peers) {
        release(route);
        return NULL;
    }
    rd_engine_add_route(engine, &route->seam);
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
    if (!route->silent && !engine->backlogged)
        rd_mpi_fall_silent(route);
    bool quiet = route->silent && route->silent_peers == engine->size && !busy(&route->seam);
    enum rd_mpi_closing state = route->fault.code ? RD_MPI_BROKEN
                                : quiet           ? RD_MPI_CLOSED
                                                  : RD_MPI_OPEN;
    if (state == RD_MPI_CLOSED) {
        engine->route = NULL;
        release(route);
    }
    rd_unlock(engine);
    return state;
}
