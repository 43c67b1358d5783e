/* Make the route's calls to MPI, and turn their errors into a fault. */
#include <stdlib.h>
#include <string.h>

#include "route.h"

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

/* ---- MPI as an engine's companion */

typedef struct {
    rd_mpi_library mpi;
    pthread_t owner;
} companion;

/* A probe that finds nothing makes MPI advance all its transfers. No message has this tag. */
static void probe_in_vain(void *state)
{
    const companion *self = state;
    const rd_mpi_library *mpi = &self->mpi;
    bool takes_turns = mpi->threads == RD_ONE_AT_A_TIME;
    if ((mpi->threads == RD_ONE_THREAD && !pthread_equal(pthread_self(), self->owner)) ||
        (takes_turns && pthread_mutex_trylock(&turn)))
        return;
    rd_mpi_status unread;
    mpi->improbe((int)mpi->any_source, RD_MPI_TAGS + 1, mpi->comm, &(int){0}, &(rd_handle){0},
                 &unread);
    if (takes_turns)
        pthread_mutex_unlock(&turn);
}

bool rd_mpi_accompany(rd_engine *engine, const rd_mpi_library *mpi, bool restless)
{
    companion *state = malloc(sizeof *state);
    if (!state)
        return false;
    *state = (companion){*mpi, pthread_self()};
    rd_lock(engine);
    engine->companion = (rd_companion){probe_in_vain, state, 0, restless};
    rd_unlock(engine);
    return true;
}

bool rd_mpi_part(rd_engine *engine)
{
    rd_lock(engine);
    engine->companion.poll = NULL;
    bool is_idle = !engine->companion.callers;
    if (is_idle) {
        free(engine->companion.state);
        engine->companion = (rd_companion){0};
    }
    rd_unlock(engine);
    return is_idle;
}
