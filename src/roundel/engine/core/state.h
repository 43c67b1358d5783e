/* The state of an engine, by subject. */
#ifndef RD_STATE_H
#define RD_STATE_H

#include <pthread.h>

#include "../memory/cursor.h"
#include "../os/system.h"
#include "list.h"
#include "packet.h"
#include "status.h"
#include "table.h"

typedef struct rd_engine rd_engine;
typedef struct rd_context rd_context;
typedef struct rd_link rd_link;
typedef struct rd_message rd_message;
typedef struct rd_op rd_op;
typedef struct rd_route rd_route;
typedef struct rd_task rd_task;

enum { RD_SIGNATURES = 256, RD_HISTORY = 32, RD_LISTED = 8 };

/* lock.c */
typedef struct {
    pthread_mutex_t mutex;
    _Atomic int contenders;
    uint64_t activity; /* the engine's, when the lock was taken */
} rd_lock_state;

/* Which links need progress. progress.c, doorbell.c */
typedef struct {
    uint64_t *active; /* a bit per link that may have something to do */
    rd_link **to_wake;
    int32_t wake_count;
    int32_t wildcards; /* posted receives from any source */
    bool backlogged;   /* some packet waits for room */
    bool sparse;       /* this machine has too many ranks to poll or to tell each one */
} rd_traffic;

/* Tasks that wait for no other. Work is a copy or a reduce. ready.c, callbacks.c */
typedef struct {
    rd_node sends, receives, short_work, long_work, pulls, callbacks;
} rd_ready_queues;

/* tasks.c, operation.c */
typedef struct {
    rd_node ended;
    rd_table rendezvous; /* the tasks that are in one, for rd_find_task */
    int32_t running_count, background_count;
    rd_piece spare_scratch; /* kept for the next operation */
} rd_operations;

typedef struct {
    int32_t source, dest, tag; /* ranks in the world */
    uint64_t bytes;
} rd_lost_message;

/* Point-to-point messages that nobody received: the first few, and how many. unexpected.c */
typedef struct {
    rd_lost_message first[RD_LISTED];
    uint64_t count;
} rd_unreceived;

/* peers.c, watchdog.c, faults.c */
typedef struct {
    int32_t departed; /* peers that have ended */
    bool bereaved;    /* one of them ended badly */
    uint32_t alerts;  /* those of the status block that were read */
    uint32_t cards;   /* and so of its cards */
    bool exhausted;   /* a packet was lost for lack of memory, so nothing can be trusted to come */
    uint32_t roll_seen; /* the sum of the roll's counts */
    int32_t next_asked; /* the peer that the kernel is asked about next */
    int64_t next_tick;
    rd_fault unreported; /* a disagreement that no call has raised */
    rd_unreceived unreceived;
} rd_health;

/* What decides between spinning, yielding and sleeping. backoff.c */
typedef struct {
    bool shares_core;       /* a peer that we wait for was last seen on our own core */
    int32_t ranks_per_core; /* rounded up */
    int32_t yield_penalty;
    int64_t no_yield_until;
} rd_backoff_state;

static inline bool rd_is_crowded(const rd_backoff_state *state)
{
    return state->ranks_per_core > 1;
}

/* A library that the program also uses, and whose transfers move only while it is called. A peer
 * may need one of them to end before it can come to our collective. backoff.c */
typedef struct {
    void (*poll)(void *state); /* called without the lock; NULL if there is no such library */
    void *state;
    int32_t callers; /* threads that are in `poll` */
    bool restless;   /* its own waits never sleep, and ours stand in for them */
} rd_companion;

/* Who makes progress: the callers' threads, or the background thread. wait.c, background.c */
typedef struct {
    int32_t waiters;
    uint32_t waits, handovers;      /* count waits, and operations left to run on their own */
    bool serving, parked, stopping; /* of the background thread */
    _Atomic uint32_t nudges;        /* it sleeps on this */
} rd_threads;

/* Those that this rank has used lately. signatures.c */
typedef struct {
    rd_signature cached[RD_SIGNATURES];
    rd_signature evicted[RD_HISTORY];
    uint32_t evictions;
    struct rd_annex *annexes; /* the peers' */
} rd_signatures;

/* What this rank has done so far, for benchmarks/scaling.py. */
typedef struct {
    uint64_t sent, received; /* messages */
    uint64_t writes;         /* packets and records put in shared memory */
    uint64_t copied;         /* bytes, with those that were reduced */
} rd_counts;

struct rd_engine {
    rd_lock_state lock;
    int32_t rank, size;
    uint64_t activity; /* counts everything that happens */
    rd_counts counts;
    rd_link *links;    /* by rank in the world */
    rd_route *network; /* the route to other machines, or NULL */
    rd_status_block *status;
    rd_roll *roll;
    rd_cards *cards; /* by local rank */
    int32_t local_size;
    rd_traffic traffic;
    rd_ready_queues ready;
    rd_operations ops;
    rd_backoff_state backoff;
    rd_threads threads;
    rd_companion companion;
    rd_health health;
    rd_signatures signatures;
    rd_node contexts;
    rd_table contexts_by_id;
};

#endif
