/* The engine runs schedules. It knows nothing of Python.
 *
 * link       this rank's connection to one peer, itself included
 * context    this rank's part of a communicator
 * operation  a program bound to memory; or one point-to-point message
 * task       one step of an operation
 *
 * One lock guards an engine. A function that takes a link, a context, a task or a started
 * operation needs it, unless its comment says otherwise. */
#ifndef RD_ENGINE_H
#define RD_ENGINE_H

#include <pthread.h>

#include "../memory/cursor.h"
#include "list.h"
#include "packet.h"
#include "program.h"
#include "ring.h"
#include "shuttles.h"
#include "../os/system.h"

enum {
    RD_MAX_REQUESTS = 1 << 17,
    RD_TICK = 100 * 1000 * 1000, /* nanoseconds between looks for dead peers */
    RD_BUCKETS = 256,
    RD_CONTEXT_BUCKETS = 1024,
    RD_TEXTS = 64,
    RD_HISTORY = 32,
    RD_ARRIVALS = 48,
    RD_SIZE_CLASSES = 64,
};

typedef struct rd_engine rd_engine;
typedef struct rd_context rd_context;
typedef struct rd_op rd_op;
typedef struct rd_link rd_link;

/* ---- The segment: memory that the ranks of one machine share. engine/segment.py lays it out. */

enum rd_life { RD_STARTING, RD_ALIVE, RD_FINISHED, RD_FAILED, RD_DEAD };

/* The next call number of a communicator, for naming the ranks that are late. */
typedef struct {
    _Atomic uint64_t context, next;
} rd_arrival;

/* What a rank shows to all the others. */
typedef struct {
    _Alignas(128) _Atomic uint32_t life;
    _Atomic uint32_t reaped;    /* the launcher saw its process end */
    _Atomic uint32_t bell;      /* it sleeps on this */
    _Atomic uint32_t sleepers;  /* how many of its threads do */
    _Atomic uint32_t starved;   /* it waits for room in a ring */
    _Atomic uint32_t attention; /* counts news that it should read before its next call */
    uint64_t cookie, cookie_place;
    _Atomic int32_t core; /* where it last waited, counted from 1 */
    _Alignas(256) rd_arrival arrivals[RD_ARRIVALS];
} rd_beacon;

/* What a rank writes for one peer, besides packets. */
typedef struct {
    rd_consumed consumed;
    _Alignas(64) _Atomic uint32_t reading; /* it is reading the peer's arrays right now */
    _Atomic uint32_t withdrawn;            /* its announcements below this id must not be read */
    _Atomic uint32_t deserted;             /* it stopped waiting for such a read to end */
} rd_counters;

_Static_assert(sizeof(rd_beacon) == 1024 && sizeof(rd_counters) == 128, "as in segment.py");

typedef struct {
    uint64_t ranks, slots, ring_bytes;
    uint64_t beacons, inboxes, inbox_bytes, heaps, heap_bytes; /* offsets and sizes */
    uint64_t shelves, shelf_bytes, shuttle_bytes;              /* sizes may be 0 */
} rd_segment_layout;

/* ---- Operations */

/* A message that came before its receive. */
typedef struct rd_message {
    rd_node node;
    rd_link *link;
    struct rd_message *next; /* in its bucket */
    _Alignas(16) rd_packet packet;
    char payload[];
} rd_message;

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

typedef struct rd_task {
    rd_node node;
    rd_op *op;
    const rd_step *step;
    rd_link *link;
    uint8_t state;
    bool expecting; /* counted in link->expected */
    bool probed;
    int32_t waits;
    uint32_t id;
    size_t length, done;
    uint64_t place; /* where the sender holds an announced message; a send's copy on the shelf */
    rd_message *early;
    struct rd_task *fused; /* the copy or reduce that consumes the bytes as they come */
    void *route_state;
    rd_cursor cursors[RD_OPERANDS];
} rd_task;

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
};

enum { RD_ANY = -1 };

/* How the two ways of receiving long messages have done in one kind of call. See choices.c. */
typedef struct {
    float best[2]; /* nanoseconds per byte in this trial: the usual way, and the other */
    uint32_t count;
    int32_t wins; /* of the other way, less its losses */
} rd_experience;

struct rd_op {
    rd_node node; /* in engine->running, or engine->ended */
    rd_op *next;  /* in its context's bucket */
    rd_context *context;
    const rd_program *program; /* NULL for point-to-point */
    const rd_signature *signature;
    void *owner;
    rd_reducer reducer; /* with no loop, reductions go to the owner */
    size_t grain;       /* blocks split at multiples of this many bytes */
    uint64_t extent, number;
    uint16_t run;
    uint32_t flags;
    _Atomic int state;
    int32_t unfinished, age;
    int32_t pins;    /* an aborted operation stays RD_RUNNING while others still use its memory */
    int32_t unsized; /* while it is open: the messages that have yet to come, plus one */
    bool entered, numbered, failed, uses_shelf;
    rd_fault *fault; /* NULL after a failure only if memory ran out */

    int32_t block_count, outputs, task_count;
    size_t bytes;
    rd_piece *blocks; /* the caller's, inputs first; then scratch */
    rd_piece *pieces; /* one per span */
    rd_task *tasks;
    rd_piece scratch;
    rd_piece *homes; /* the caller's blocks, while the operation runs on copies of them */
    char *copies;

    rd_experience (*experience)[2]; /* by the bit length of `bytes`, and `reads_heap`; optional */
    int64_t timed_from;
    bool has_chosen, reads_heap, unusual;

    rd_step message; /* the one step of a point-to-point operation */
    int32_t source, tag;
    size_t received;
    char *allocated;
};

/* ---- Contexts and links */

/* What a member said as it closed a context. */
typedef struct {
    bool given;
    uint64_t calls;             /* how many it had made */
    uint64_t signature, extent; /* of the last */
} rd_farewell;

struct rd_context {
    rd_context *next; /* in its bucket */
    rd_engine *engine;
    uint64_t id;
    int32_t size, rank; /* no size: messages have come, but this rank hasn't opened it yet */
    int32_t *members;   /* their ranks in the world */
    int32_t users;      /* its handle and its operations */
    bool closed, reported;
    bool told, aborted; /* we passed `cause` on to every member; a call here has failed */
    int32_t leavers;
    rd_farewell *farewells; /* by rank in the world */
    uint64_t upcoming;      /* the next call's number */
    uint64_t horizon;       /* calls from this number on fail with `cause` */
    rd_fault cause;
    rd_arrival *arrival;
    rd_node posted, unexpected; /* point-to-point */
    struct {
        uint64_t signature, extent;
    } history[RD_HISTORY];
    rd_op *ops[RD_BUCKETS];
    rd_message *early[RD_BUCKETS];
};

struct rd_link {
    rd_engine *engine;
    int32_t rank;  /* in the world */
    int32_t place; /* on this machine, or -1 */
    int32_t expected;
    uint8_t life;
    bool must_wake, has_news, can_pull, suspect;
    size_t cell;    /* the longest payload */
    int64_t credit; /* for eager messages to it */
    int64_t owed;   /* credit to hand back */
    uint32_t next_id, fills;
    int votes; /* for writing payloads to it past the cache */
    rd_ring out, in;
    rd_shuttles shuttles;
    rd_beacon *beacon;
    rd_counters *ours, *theirs;
    rd_node outbox, notes, announced, streaming, receiving;
    rd_process process;
    char *heap;
    uint64_t told[RD_TEXTS]; /* the signatures whose texts it has, mirrored in its `texts` */
    rd_signature *texts;
};

/* A way to reach ranks on other machines. Packets between two ranks stay in order. */
typedef struct rd_route rd_route;
struct rd_route {
    size_t cell;
    size_t direct_from;   /* shorter messages always travel in packets, and can be fused */
    int64_t urgent_until; /* polling is what moves its bytes, so nobody should sleep before this */
    /* As rd_ring_reserve and rd_ring_commit. Only receive_direct ever comes between the two. */
    rd_packet *(*reserve)(rd_route *route, rd_link *link, size_t size, char **payload);
    void (*commit)(rd_route *route, rd_link *link, rd_packet *packet);
    /* Finishes a send once the packets committed so far are out. It is RD_LEAVING until then. */
    void (*finish_send)(rd_route *route, rd_task *task);
    /* Hands what has come to rd_handle_packet, and tasks that ended to rd_task_finish. */
    void (*poll)(rd_route *route, bool thorough);
    /* Whether packets that it took still need polling to get out. */
    bool (*busy)(rd_route *route);
    /* Take over an announced message. A receive may be declined, and then travels in packets.
     * Otherwise RD_ASK_DIRECT brings its `task->place` to the sender, whose task may be gone. */
    bool (*receive_direct)(rd_route *route, rd_task *task);
    void (*send_direct)(rd_route *route, rd_link *link, rd_task *task, uint64_t place);
    /* Let go of a direct task whose operation was aborted. A route that still needs the memory
     * pins the operation, and calls rd_op_unpin later. */
    void (*abandon)(rd_route *route, rd_task *task);
};

struct rd_engine {
    pthread_mutex_t lock;
    _Atomic int contenders;
    int32_t rank, size;
    bool crowded; /* there are more ranks than cores */
    bool cramped; /* a peer that we wait for was last seen on our own core */
    rd_link *links;
    uint64_t *active; /* a bit per link that may have something to do */
    rd_link **to_wake;
    int32_t wake_count, wildcards, departed;
    int32_t running_count, background_count;
    bool backlogged; /* some packet waits for room */
    bool exhausted;  /* a packet was lost for lack of memory, so nothing can be trusted to arrive */
    uint64_t activity, activity_at_lock; /* counts everything that happens */
    uint32_t attention;
    int64_t next_watch, window;
    int64_t wary_until; /* till then it sleeps where it would yield */
    int32_t doubt;      /* that yielding pays */
    rd_beacon *beacon;
    rd_node sends, receives, chores, pulls, labours, callbacks; /* ready tasks; labours are long */
    rd_node running, ended;
    rd_route *route;
    rd_fault unreported; /* a disagreement that no call has raised */

    /* The background thread. See wait.c. */
    int32_t attendants;
    uint32_t visits, handed; /* count waits, and operations left to run on their own */
    bool serving, parked, stopping;
    _Atomic uint32_t nudge;

    int fd;
    rd_segment_layout layout;
    char *segment, *heap, *bounce;
    size_t shelf_used, shelf_backed;
    int32_t shelf_users; /* running operations */
    uint64_t cookie;
    rd_piece spare; /* scratch kept for the next operation */
    rd_signature texts[RD_BUCKETS];
    rd_signature evicted[RD_HISTORY]; /* the latest to lose their place in `texts` */
    uint32_t evictions;
    rd_context *contexts[RD_CONTEXT_BUCKETS];
};

/* ---- engine.c: none of these needs the lock */

/* `places` gives each rank's place in the segment, or -1. NULL on failure, with errno set. */
rd_engine *rd_engine_open(int fd, const rd_segment_layout *layout, int rank, int size,
                          const int32_t *places, bool crowded, uint64_t cookie);
void rd_engine_free(rd_engine *engine);
void rd_engine_add_route(rd_engine *engine, rd_route *route);
/* Tells every peer that this rank has ended, as RD_FINISHED or RD_FAILED. */
void rd_engine_leave(rd_engine *engine, enum rd_life life);
/* Where this rank keeps the arrays that peers read directly; NULL if it can't have any. */
char *rd_engine_heap(rd_engine *engine);

static inline uint64_t rd_heap_offset(const rd_engine *engine, int rank)
{
    return engine->layout.heaps + engine->layout.heap_bytes * (uint64_t)engine->links[rank].place;
}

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

/* ---- operation.c */

/* Gives a bound operation its place in the order of calls. */
void rd_op_enter(rd_op *op);
void rd_op_start(rd_op *op);
/* Both of these, as a call does them. False if too many operations are running. */
bool rd_op_launch(rd_op *op);
/* Undoes rd_op_enter for an operation that isn't running. rd_op_free frees it as well. */
void rd_op_leave(rd_op *op);
void rd_op_free(rd_op *op);
/* Ends an operation that has finished or failed, unless it is pinned. */
void rd_op_settle(rd_op *op);
void rd_op_unpin(rd_op *op);
void rd_task_finish(rd_task *task);
void rd_run_ready(rd_engine *engine);
void rd_run_labour(rd_engine *engine);
void rd_op_release(rd_op *op);
/* Takes work that only the owner can do, and hands it back. That is a reduce, or a receive of an
 * open operation whose messages have all come. The owner then binds it anew, under the lock. */
rd_task *rd_callback_take(rd_engine *engine);
void rd_callback_return(rd_task *task);
rd_op *rd_ended_take(rd_engine *engine);

static inline bool rd_has_callbacks(const rd_engine *engine)
{
    return !rd_list_empty(&engine->callbacks) || !rd_list_empty(&engine->ended);
}

/* ---- context.c */

rd_context *rd_context_find(rd_engine *engine, uint64_t id); /* makes it if need be */
rd_context *rd_context_open(rd_engine *engine, uint64_t id, const int32_t *members, int32_t size,
                            int32_t rank);
void rd_context_release(rd_context *context);
void rd_context_close(rd_context *context);
void rd_context_drop_early(rd_context *context, uint64_t from_number);
void rd_context_collect(rd_context *context); /* frees it if nobody can mention it again */
void rd_context_free(rd_context *context);

/* ---- matching.c */

void rd_match_arrival(rd_link *link, const rd_packet *packet, const char *payload);
void rd_match_early(rd_op *op);
void rd_match_receive(rd_task *task);
void rd_message_drop(rd_message *message);
/* The text of the signature of a message that is RD_DESCRIBED. */
const char *rd_description_of(const rd_message *message);
/* A signature that this rank has used lately, or NULL. */
const rd_signature *rd_own_signature(const rd_engine *engine, uint64_t hash);
/* For a collective that needs a peer which has made the same call, and left. */
rd_fault rd_disagreement_with_leaver(const rd_op *op, const rd_link *link);

/* ---- link.c */

rd_packet *rd_link_reserve(rd_link *link, enum rd_packet_kind kind, size_t size, char **payload);
void rd_link_commit(rd_link *link, rd_packet *packet, enum rd_packet_kind kind, size_t size);
/* Sends a note now or later. Of `head` it takes everything but the sizes. */
void rd_link_note(rd_link *link, const rd_packet *head, const void *payload, size_t size);
bool rd_link_define(rd_link *link, const rd_signature *signature);
void rd_link_drop_notes(rd_link *link);
void rd_link_poll(rd_link *link, bool thorough);
void rd_progress(rd_engine *engine, bool thorough);
void rd_wake_peers(rd_engine *engine);

static inline bool rd_has_backlog(rd_engine *engine)
{
    return engine->backlogged || (engine->route && engine->route->busy(engine->route));
}

static inline void rd_link_activate(rd_link *link)
{
    link->engine->active[link->rank / 64] |= UINT64_C(1) << link->rank % 64;
}

/* ---- transfer.c */

void rd_sign(rd_packet *packet, const rd_task *task);
void rd_send(rd_task *task);
void rd_finish_send(rd_task *task);
void rd_accept(rd_task *task, const rd_packet *packet, const char *payload);
void rd_flush_tasks(rd_link *link);
void rd_handle_packet(rd_link *link, const rd_packet *packet, const char *payload);
void rd_fuse_if_possible(rd_task *task);
void rd_deliver(rd_task *task, const char *bytes, size_t count);
void rd_answer(rd_task *task, enum rd_task_state state);
void rd_release_credit(rd_link *link, const rd_packet *packet);
void rd_expect(rd_task *task, bool expecting);
rd_task *rd_find_task(rd_node *list, uint32_t id);

/* ---- stream.c */

bool rd_stream(rd_task *task); /* one packet; false if that has to wait */
void rd_handle_data(rd_link *link, const rd_packet *packet, const char *payload);

/* ---- pull.c */

enum { RD_BOUNCE = 256 * 1024 };
#define RD_IN_HEAP (UINT64_C(1) << 63)  /* the rest of such a place is an offset in the heap */
#define RD_ON_SHELF (UINT64_C(1) << 62) /* and of such a one, in the segment */
#define RD_SHARED (RD_IN_HEAP | RD_ON_SHELF)

uint64_t rd_place_of(const rd_task *task);
bool rd_can_read(rd_link *link);
bool rd_choose_pull(rd_task *task);
void rd_pull(rd_task *task);
void rd_withdraw(rd_link *link);

/* ---- shelf.c */

/* Gives a ready send a place on the shelf, if those behind it in the queue have the same bytes. */
void rd_shelve(rd_task *task);

/* ---- choices.c */

/* Writes the payload of the packet that was just reserved. */
void rd_fill(rd_link *link, rd_cursor *cursor, char *into, size_t count);
bool rd_prefers_pull(rd_op *op, bool from_heap);
void rd_learn(rd_op *op);

/* ---- faults.c */

rd_fault rd_fault_of(enum rd_fault_code code, int32_t rank);
/* Aborts one operation, and tells the peers that it would leave waiting. */
void rd_op_fail(rd_op *op, const rd_fault *fault);
void rd_context_break(rd_context *context, uint64_t number, const rd_fault *fault, bool tell);
/* Call before leaving, so that no member blames us for a failure that we only suffered. */
void rd_context_retell(rd_context *context);
void rd_handle_fault(rd_link *link, const rd_packet *packet, const char *payload);
void rd_fail_everything(rd_engine *engine, const rd_fault *fault);
void rd_keep_unreported(rd_context *context);

/* ---- watch.c */

/* Fails an operation that needs a peer which will never serve it. */
bool rd_check_peers(rd_op *op);
void rd_check_all_peers(rd_engine *engine);
void rd_mark_departed(rd_link *link, enum rd_life life);
void rd_read_news(rd_engine *engine);
/* Looks for peers that have ended. rd_watch does so once a tick. */
void rd_look_around(rd_engine *engine, bool everyone);
void rd_watch(rd_engine *engine, int64_t now, bool everyone);

/* Call before starting an operation, so that even a rank that only sends hears of failures. */
static inline void rd_attend(rd_engine *engine)
{
    /* Relaxed: only a hint. rd_read_news loads it again. */
    if (engine->attention != atomic_load_explicit(&engine->beacon->attention, memory_order_relaxed))
        rd_read_news(engine);
}

/* ---- wait.c: these take the lock themselves */

void rd_lock(rd_engine *engine);
void rd_unlock(rd_engine *engine);

enum rd_outcome { RD_REACHED, RD_PAUSED, RD_CALLBACK };

/* Waits for any of `ops`; with none, for every peer to end. */
typedef struct {
    rd_op *const *ops;
    size_t count;
    int64_t deadline;
    bool patient; /* it has waited before, so it need not spin */
} rd_goal;

static inline bool rd_op_running(const rd_op *op)
{
    /* Acquire: pairs with the release in rd_op_settle, so a finished result is whole. */
    return atomic_load_explicit(&op->state, memory_order_acquire) == RD_RUNNING;
}

/* A few microseconds of polling for a short operation. The caller holds the lock. With
 * `for_good` it will not cancel a receive, which may therefore fail for want of a sender. */
void rd_hurry(rd_op *op, bool for_good);
/* Unlocks, leaving an operation that was just launched to the background thread. */
void rd_hand_over(rd_op *op);
/* RD_PAUSED at the deadline or after a signal. RD_CALLBACK if rd_has_callbacks. */
enum rd_outcome rd_wait(rd_engine *engine, const rd_goal *goal);
/* The background thread's work. RD_REACHED once rd_stop_serving was called. */
enum rd_outcome rd_serve(rd_engine *engine);
void rd_stop_serving(rd_engine *engine);
/* Gets the background thread going at once. */
void rd_nudge(rd_engine *engine);
void rd_ring_bell(rd_beacon *beacon);

#endif
