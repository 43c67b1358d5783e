/* The route to ranks that share no memory with this one: point-to-point MPI on a private
 * communicator. launch/join/mpi/library.py finds the functions and handles, so one build serves
 * every MPI.
 *
 * buffer    a bounce buffer that holds one packet on its way out or in
 * transfer  a long message that MPI moves between the arrays themselves, piece by piece
 *
 * Everything here needs the engine's lock, unless its comment says otherwise. */
#ifndef RD_MPI_ROUTE_H
#define RD_MPI_ROUTE_H

#include "../../core/route.h"

/* An int in MPICH and a pointer in Open MPI. Either is passed as one word. */
typedef intptr_t rd_handle;

/* Room for an MPI_Status, whose fields differ between libraries and are never read here. */
typedef struct {
    uint64_t opaque[8];
} rd_mpi_status;

/* As packed by launch/join/mpi/library.py. */
typedef struct {
    int (*isend)(const void *, int, rd_handle, int, int, rd_handle, rd_handle *);
    int (*irecv)(void *, int, rd_handle, int, int, rd_handle, rd_handle *);
    int (*improbe)(int, int, rd_handle, int *, rd_handle *, rd_mpi_status *);
    int (*imrecv)(void *, int, rd_handle, rd_handle *, rd_handle *);
    int (*test)(rd_handle *, int *, rd_mpi_status *);
    int (*cancel)(rd_handle *);
    int (*test_cancelled)(const rd_mpi_status *, int *);
    int (*get_count)(const rd_mpi_status *, rd_handle, int *);
    int (*error_string)(int, char *, int *);
    int (*abort)(rd_handle, int);
    rd_handle comm, world, byte;
    int64_t any_source;
    int64_t threads;  /* enum rd_mpi_threads */
    int64_t patience; /* nanoseconds that MPI may keep the arrays of an aborted operation */
    char stuck[256];  /* what to print when it keeps them longer */
} rd_mpi_library;

enum rd_mpi_threads { RD_ONE_THREAD, RD_ONE_AT_A_TIME, RD_ANY_THREAD };

enum {
    RD_MPI_PAYLOAD = 64 << 10,
    RD_MPI_TAGS = 1024, /* for transfers, from 1 on; packets have the tag 0 */
};

/* What travels is `sender` and all after it. */
typedef struct {
    _Alignas(64) rd_node node;
    rd_handle request;
    bool pending; /* it is still coming in */
    _Alignas(32) char unsent[24];
    int32_t sender;
    uint32_t serial; /* counts the packets between two ranks */
    rd_packet packet;
    char payload[RD_MPI_PAYLOAD];
} rd_mpi_buffer;

typedef struct {
    rd_node node; /* in route->sending while it has buffers */
    rd_node buffers;
    rd_node tasks; /* RD_LEAVING; `last_packet` is a serial */
    int32_t buffer_count;
    uint32_t sent, received;
} rd_mpi_peer;

typedef struct {
    rd_route base;
    rd_mpi_library mpi;
    rd_engine *engine;
    pthread_t owner;
    rd_fault fault; /* once set, nothing is sent, and each poll fails all operations */

    rd_mpi_peer *peers;
    rd_node sending, spares, arriving;
    int32_t spare_count, silent_peers;
    bool silent; /* it has sent its last packet */

    rd_node transfers;
    int32_t free_tag_count;
    int16_t free_tags[RD_MPI_TAGS];
} rd_mpi_route;

static inline rd_mpi_route *rd_mpi_of(rd_route *base) { return (rd_mpi_route *)base; }

/* ---- route.c */

/* These two take the lock themselves. NULL if memory ran out. */
rd_mpi_route *rd_mpi_open(rd_engine *engine, const rd_mpi_library *mpi);
/* One step towards the end, once the engine has left. It never waits. RD_MPI_CLOSED means that
 * all peers have closed too, that MPI holds nothing of ours, and that the route is freed. */
enum rd_mpi_closing { RD_MPI_OPEN, RD_MPI_CLOSED, RD_MPI_BROKEN };
enum rd_mpi_closing rd_mpi_close(rd_mpi_route *route);

/* ---- calls.c */

bool rd_mpi_allowed(const rd_mpi_route *route); /* whether this thread may call MPI */
void rd_mpi_exhaust(rd_mpi_route *route);
bool rd_mpi_probe(rd_mpi_route *route, rd_handle *message); /* for a packet */
/* These return whether a request is live. A failure ends it, and breaks the route. */
bool rd_mpi_send(rd_mpi_route *route, const void *from, size_t bytes, int peer, int tag,
                 rd_handle *request);
bool rd_mpi_receive(rd_mpi_route *route, void *into, size_t bytes, int peer, int tag,
                    rd_handle *request);
bool rd_mpi_receive_probed(rd_mpi_route *route, void *into, size_t bytes, rd_handle *message,
                           rd_handle *request);
bool rd_mpi_pending(rd_mpi_route *route, rd_handle *request, rd_mpi_status *status);
void rd_mpi_cancel(rd_mpi_route *route, rd_handle *request);
/* The bytes that a receive got, or -1 if it was cancelled in time. */
int64_t rd_mpi_count(rd_mpi_route *route, const rd_mpi_status *status);

/* ---- packets.c */

void rd_mpi_free_buffers(rd_mpi_route *route);
rd_packet *rd_mpi_reserve(rd_link *link, enum rd_packet_kind kind, rd_cursor *payload, size_t size);
void rd_mpi_commit(rd_link *link, rd_packet *packet, enum rd_packet_kind kind, size_t size);
void rd_mpi_finish_send(rd_task *task);
void rd_mpi_poll_sends(rd_mpi_route *route);
void rd_mpi_poll_arrivals(rd_mpi_route *route, bool thorough);
void rd_mpi_fall_silent(rd_mpi_route *route);

/* ---- transfers.c */

int32_t rd_mpi_receive_direct(rd_task *task);
void rd_mpi_send_direct(rd_link *link, rd_task *task, int32_t tag);
void rd_mpi_reclaim(rd_task *task);
void rd_mpi_poll_transfers(rd_mpi_route *route);

/* Makes every wait keep the program's own MPI transfers moving. It needs no route, and these two
 * take the lock themselves. False if memory ran out. */
bool rd_mpi_accompany(rd_engine *engine, const rd_mpi_library *mpi, bool restless);
/* Ends that. False while a thread is still inside MPI. */
bool rd_mpi_part(rd_engine *engine);

#endif
