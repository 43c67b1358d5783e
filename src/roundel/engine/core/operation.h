/* Operations and their tasks. */
#ifndef RD_OPERATION_H
#define RD_OPERATION_H

#include "program.h"
#include "state.h"

enum { RD_MAX_REQUESTS = 1 << 17, RD_SIZE_CLASSES = 64, RD_ANY = -1 };
enum { RD_HUGE_PAGES_FROM = 4 << 20 }; /* bytes of new memory, as in NumPy */

enum rd_task_state {
    RD_BLOCKED,   /* by earlier steps */
    RD_READY,     /* in one of the engine's queues */
    RD_POSTED,    /* a receive that waits for its message */
    RD_UNSENT,    /* a send whose first packet waits for room */
    RD_LEAVING,   /* a send whose last packet the route has yet to get out */
    RD_ANNOUNCED, /* a send that waits for an answer */
    RD_STREAMING, /* a send that writes DATA packets */
    RD_PULLING,   /* a receive that reads the sender's memory */
    RD_ASKING,    /* a receive whose ASK waits for room */
    RD_RECEIVING, /* a receive that waits for DATA packets */
    RD_ANSWERING, /* a receive whose DONE waits for room */
    RD_DIRECT,    /* the route moves the bytes */
    RD_CALLING,   /* a Python operator is at work on it */
    RD_OVER,
};

struct rd_task {
    rd_node node;
    rd_entry entry; /* while it is a posted point-to-point receive, or in a rendezvous */
    rd_op *op;
    const rd_step *step;
    rd_link *link;
    uint8_t state;
    bool expecting; /* counted in link->expected */
    bool probed;
    bool offered; /* an empty send that the route has been asked to publish */
    bool bundled; /* bundles.c does its work */
    int32_t waits;
    uint32_t last_packet; /* the route's number for it, while the task is RD_LEAVING */
    uint64_t id; /* that of its ANNOUNCE; before, a receive's place in the order of posting */
    size_t length, done;
    size_t room;  /* the length that it was bound with */
    uint64_t key; /* as in its ANNOUNCE; a send has one only if the route has staged it */
    rd_message *early;
    rd_task *fused; /* the copy or reduce that consumes the bytes as they come */
    void *route_state;
    rd_cursor cursors[RD_OPERANDS];
};

enum rd_op_state { RD_IDLE, RD_RUNNING, RD_SUCCEEDED, RD_ABORTED };

enum rd_op_flag {
    RD_PERSISTENT = 1,
    RD_SYNCHRONOUS = 2,  /* a send that ends only once it has met its receive */
    RD_MAY_BE_SHORT = 4, /* a receive that takes a shorter message too */
    RD_ALLOCATES = 8,    /* a receive that takes any length, into memory of its own */
    RD_PEEKS = 16,       /* a receive that leaves the message where it is */
    RD_AWAITED = 32,     /* a thread is blocked on it */
    RD_BACKGROUND = 64,  /* the call that starts it returns at once */
    RD_OPEN = 128,       /* a collective whose messages tell the lengths of its output blocks */
    RD_GATED = 256,      /* its one step waits for rd_op_release */
    RD_REPORTS = 512,    /* once it has ended, rd_ended_take gives it */
    RD_NEEDS_NO_RECEIVER =
        1024, /* a send that ends well, if it is short, though its receiver has left */
};

/* How the usual way and the other have done in one kind of call. See routes/shm/trials.c. */
typedef struct {
    float best[2]; /* nanoseconds per byte in this trial: the usual way, and the other */
    uint32_t count;
    int32_t wins; /* of the other way, less its losses */
    bool settled;
} rd_experience;

/* The faster way differs between these, so each has its own experience. */
enum rd_traffic_kind { RD_BOTH_WAYS, RD_ONE_WAY, RD_FROM_HEAP, RD_TRAFFIC_KINDS };

/* What a route that pulls keeps about one run of an operation. */
typedef struct {
    rd_route *route; /* if set, it hears of the end */
    int64_t timed_from;
    uint32_t fresh_payloads; /* the route's count at that time */
    enum rd_traffic_kind kind;
    bool staged, has_chosen, unusual;
} rd_pull_state;

typedef struct {
    char *bytes;
    uint16_t length;
} rd_envelope;

struct rd_op {
    rd_node node;   /* in its context's running operations, or the engine's ended ones */
    rd_entry entry; /* in its context's `ops` */
    rd_context *context;
    const rd_program *program; /* NULL for point-to-point */
    const rd_signature *signature;
    void *owner;
    rd_reducer reducer; /* with no loop, reductions go to the owner */
    size_t grain;       /* blocks split at multiples of this many bytes */
    uint64_t extent, number;
    uint16_t run;
    struct {
        uint16_t sent, expected, heard; /* the last is one that differed, or 0 */
        int32_t from;
    } remarks;
    uint32_t flags;
    _Atomic int state;
    int32_t unfinished, age;
    int32_t pins;    /* an aborted operation stays RD_RUNNING while others still use its memory */
    int32_t unsized; /* while it is open: the messages that have yet to come, plus one */
    bool entered, failed;
    rd_fault *fault; /* NULL after a failure only if memory ran out */

    int32_t block_count, outputs, task_count;
    size_t bytes;
    rd_piece *blocks; /* the caller's, inputs first; then scratch */
    rd_piece *pieces; /* one per span */
    rd_task *tasks;
    rd_piece scratch;
    rd_piece *homes; /* the caller's blocks, while the operation runs on copies of them */
    char *copies;
    struct {
        rd_envelope *envelopes; /* NULL unless its program has any */
        char *next;             /* of the room behind them */
    } bundles;

    rd_experience (*experience)[RD_TRAFFIC_KINDS]; /* by the bit length of `bytes`; optional */
    rd_pull_state pull;

    rd_step message; /* the one step of a point-to-point operation */
    int32_t source, tag;
    size_t received;
    char *allocated;
    rd_form *form;         /* where a receive notes that of its message, or NULL */
    const rd_piece *annex; /* of a send's signature, or NULL */
};

static inline bool rd_op_running(const rd_op *op)
{
    /* Acquire: pairs with the release in rd_op_settle, so a finished result is whole. */
    return atomic_load_explicit(&op->state, memory_order_acquire) == RD_RUNNING;
}

static inline rd_task *rd_first_task(const rd_node *list)
{
    return rd_list_empty(list) ? NULL : RD_OWNER(list->next, rd_task, node);
}

static inline void rd_note_remark(rd_op *op, const rd_packet *packet, int32_t sender)
{
    uint16_t remark = (uint16_t)((packet->extent & RD_REMARK) >> RD_REMARK_AT);
    if (remark && op->remarks.expected && remark != op->remarks.expected) {
        op->remarks.heard = remark;
        op->remarks.from = sender;
    }
}

/* The task whose target gets a receive's bytes. */
static inline rd_task *rd_consumer_of(rd_task *task) { return task->fused ? task->fused : task; }

/* ---- bind.c: only rd_op_keep_scratch and rd_op_detach need the lock */

rd_op *rd_op_new(const rd_program *program);
/* With the kind RD_FENCE it moves nothing. */
rd_op *rd_op_new_message(enum rd_step_kind kind, int32_t peer, int32_t tag, int32_t blocks);
/* Call once the caller's blocks, the grain and the context are set. Takes the lock itself. */
enum rd_status rd_op_bind(rd_op *op);
void rd_op_keep_scratch(rd_op *op);
void rd_op_discard(rd_op *op);
/* Moves a running operation onto copies of the caller's blocks, and its result back. */
bool rd_op_detach(rd_op *op);
void rd_op_reattach(rd_op *op);

/* ---- tasks.c */

enum { RD_SHORT_WORK = 64 << 10 }; /* a copy or a reduce up to this is done at once */

void rd_task_ready(rd_task *task);
void rd_task_finish(rd_task *task);
void rd_op_count_running(const rd_op *op, int change);
/* Ends an operation that has finished or failed, unless it is pinned. */
void rd_op_settle(rd_op *op);
void rd_op_unpin(rd_op *op);

/* ---- operation.c */

/* Gives a bound operation its number in the order of calls. */
void rd_op_enter(rd_op *op);
void rd_op_start(rd_op *op);
/* Both of these, as a call does them. False if too many operations are running. */
bool rd_op_launch(rd_op *op);
void rd_op_release(rd_op *op);
/* Undoes rd_op_enter for an operation that isn't running. rd_op_free frees it as well. */
void rd_op_leave(rd_op *op);
void rd_op_free(rd_op *op);

/* ---- callbacks.c */

/* Takes work that only the owner can do, and hands it back. That is a reduce, or a receive of an
 * open operation whose messages have all come. The owner then binds it anew, under the lock. */
rd_task *rd_callback_take(rd_engine *engine);
void rd_callback_return(rd_task *task);
rd_op *rd_ended_take(rd_engine *engine);

static inline bool rd_has_callbacks(const rd_engine *engine)
{
    return !rd_list_empty(&engine->ready.callbacks) || !rd_list_empty(&engine->ops.ended);
}

#endif
