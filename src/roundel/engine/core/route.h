/* The interface between the core and a route, in both directions.
 *
 * A route carries packets, and keeps those between two ranks in order. That is enough for any
 * message. It may also offer a faster rendezvous: rd_pull_ops or rd_direct_ops. */
#ifndef RD_ROUTE_H
#define RD_ROUTE_H

#include "link.h"

/* In a key: the receiver reads the bytes where they lie, with no system call. */
#define RD_MAPPED (UINT64_C(1) << 63)

enum rd_pull_result {
    RD_PULLED,
    RD_UNREADABLE, /* nothing counts as read, so the rest must come in packets */
    RD_TORN,       /* the sender gave up during the read, whose bytes can't be trusted */
};

/* The receiver reads an announced message from the sender's memory. */
typedef struct {
    /* May copy a long send that has just become ready, and set its key. */
    void (*stage)(rd_task *send);
    /* The key by which the receiver can read a send, or 0. */
    uint64_t (*expose)(const rd_task *send);
    /* Whether to pull a message that has a key, or to ask for it. */
    bool (*choose)(rd_task *receive);
    enum rd_pull_result (*read_slice)(rd_task *receive);
    /* For an operation whose `pull.route` the route has set. */
    void (*end_op)(rd_op *op);
} rd_pull_ops;

/* The route moves an announced message between the arrays, and finishes both tasks. */
typedef struct {
    size_t shortest; /* a shorter message may be fused, and then travels in packets */
    /* A tag, which RD_ASK_DIRECT brings to the sender; or 0 to decline. It is called between
     * `reserve` and `commit`. */
    int32_t (*receive)(rd_task *receive);
    void (*send)(rd_link *link, rd_task *send, int32_t tag); /* the task may be gone: NULL */
} rd_direct_ops;

struct rd_route {
    /* As rd_link_reserve. The core then fills in the head, and `commit` seals the packet. */
    rd_packet *(*reserve)(rd_link *link, enum rd_packet_kind kind, rd_cursor *payload, size_t size);
    void (*commit)(rd_link *link, rd_packet *packet, enum rd_packet_kind kind, size_t size);
    /* Hand what has come to rd_handle_packet. Unless `thorough`, packets may be left for later.
     * A network has `poll`, for all its links. Any other route has `poll_link`. */
    void (*poll)(rd_route *route, bool thorough);
    void (*poll_link)(rd_link *link, bool thorough);
    /* Whether packets that it took will arrive only if this rank polls. */
    bool (*busy)(rd_route *route);

    /* The rest is optional. */

    /* A shortcut that reserves, signs and commits an EAGER packet. If false, it did nothing. */
    bool (*send_eager)(rd_task *send);
    /* Given the first send of a publication, or of an operation's empty ones, finishes those of
     * them that it can serve with one write, and says whether that one is among them. The core asks
     * the route of its link to itself. */
    bool (*publish)(rd_task *first);
    /* Takes a send whose last packet is committed, and finishes it once that is out. */
    void (*finish_send)(rd_task *send);
    /* The longest that the next DATA packet may be, or 0 if it should wait. */
    size_t (*fragment_limit)(const rd_link *link);
    /* As rd_reclaim, for a task that is RD_ANNOUNCED or RD_DIRECT. A route that still needs the
     * memory pins the operation, and calls rd_op_unpin later. */
    void (*reclaim)(rd_task *task);
    /* Asks the kernel. Needed if the route sets `link->status`. */
    bool (*has_exited)(const rd_link *link);
    const rd_pull_ops *pull;
    const rd_direct_ops *direct;

    size_t max_payload;   /* of a packet, and so of an eager message */
    int64_t urgent_until; /* polling is what moves its bytes, so nobody should sleep before this */
    bool has_threads;     /* of its own, which move its bytes and wake whoever waits for them */
};

/* ---- Upcalls: all that a route may call in the core. Each one's own header describes it. */

void rd_lock(rd_engine *engine);
void rd_unlock(rd_engine *engine);
void rd_set_network(rd_engine *engine, rd_route *route);
void rd_progress(rd_engine *engine, bool thorough);
void rd_wake_later(rd_link *link);
void rd_sign(rd_packet *packet, const rd_task *task);
bool rd_link_define(rd_link *link, const rd_signature *signature);

void rd_handle_packet(rd_link *link, const rd_packet *packet, const char *payload);
void rd_run_ready(rd_engine *engine);
void rd_flush_tasks(rd_link *link);

rd_task *rd_fragment_receiver(rd_link *link, const rd_packet *packet);
size_t rd_fragment_size(const rd_task *task, size_t limit);
void rd_commit_fragment(rd_task *task, rd_packet *packet, size_t size);
void rd_deliver(rd_task *task, const char *bytes, size_t count);
void rd_task_finish(rd_task *task);

rd_fault rd_fault_of(enum rd_fault_code code, int32_t rank);
void rd_fail_everything(rd_engine *engine, const rd_fault *fault);
void rd_mark_departed(rd_link *link, enum rd_life life);
void rd_op_unpin(rd_op *op);

#endif
