/* Links: what a rank keeps for each peer, whichever route leads there. */
#ifndef RD_LINK_H
#define RD_LINK_H

#include "operation.h"

enum {
    RD_TEXTS = 64,
    RD_EAGER_OVERHEAD = 128, /* what holding a message costs its receiver, beside the payload */
};

struct rd_link {
    rd_engine *engine;
    rd_route *route;
    void *route_state;
    rd_status_block *status; /* the peer's, if the route can show it */
    int32_t rank;            /* in the world */
    int32_t local_rank;      /* on this machine, if it has a `status` */
    int32_t expected;        /* tasks that wait for a packet from it */
    uint8_t life;
    bool must_wake, has_news;
    bool acquainted; /* a packet has passed through shared memory, either way */
    bool unaware;    /* this rank has left without a farewell to it */
    uint64_t next_id;
    int64_t credit; /* for eager messages to it */
    int64_t owed;   /* credit to hand back, once it has reached `most_owed` */
    int64_t most_owed;
    rd_node controls;                     /* control packets that wait for room */
    rd_node outbox, streaming, receiving; /* tasks */
    uint64_t told[RD_TEXTS]; /* the signatures whose texts it has, mirrored in its `texts` */
    rd_signature *texts;
};

static inline void rd_link_activate(rd_link *link)
{
    link->engine->traffic.active[link->rank / 64] |= UINT64_C(1) << link->rank % 64;
}

static inline void rd_link_deactivate(rd_link *link)
{
    link->engine->traffic.active[link->rank / 64] &= ~(UINT64_C(1) << link->rank % 64);
}

/* Visits each link that may have something to do. */
#define RD_EACH_ACTIVE(name, engine)                                                               \
    for (int32_t name##_word = 0; name##_word * 64 < (engine)->size; name##_word++)                \
        for (uint64_t name##_bits = (engine)->traffic.active[name##_word]; name##_bits;            \
             name##_bits &= name##_bits - 1)                                                       \
            for (rd_link *name =                                                                   \
                     &(engine)->links[name##_word * 64 + __builtin_ctzll(name##_bits)];            \
                 name; name = NULL)

/* Visits the rank of each link that a set bit in this word of `mail` can stand for. */
#define RD_EACH_FLAGGED(rank, engine, word, bits)                                                  \
    for (uint64_t rank##_bits = (bits); rank##_bits; rank##_bits &= rank##_bits - 1)               \
        for (int32_t rank = (word) * 64 + __builtin_ctzll(rank##_bits); rank < (engine)->size;     \
             rank += 64 * RD_MAIL_WORDS)

/* ---- doorbell.c */

void rd_ring_doorbell(rd_status_block *status);
/* The next rd_wake_peers wakes this one, if it has news or may have been given room. */
void rd_wake_later(rd_link *link);
void rd_wake_peers(rd_engine *engine);
/* Activates the links that have mail. They must then be polled thoroughly. */
void rd_collect_mail(rd_engine *engine);

/* ---- link.c */

void rd_link_init(rd_link *link, rd_engine *engine, int32_t rank);
/* Gives a route all the links that have none. With NULL it loses them again. */
void rd_set_network(rd_engine *engine, rd_route *route);
/* Whether packets still need progress to get out. */
bool rd_has_backlog(rd_engine *engine);

/* A packet whose payload is the cursor's next `size` bytes. NULL if there is no room for now. */
rd_packet *rd_link_reserve(rd_link *link, enum rd_packet_kind kind, rd_cursor *payload,
                           size_t size);
void rd_link_commit(rd_link *link, rd_packet *packet, enum rd_packet_kind kind, size_t size);
void rd_link_poll(rd_link *link, bool thorough);

/* Sends a control packet now or later. Of `head` it takes everything but the sizes. */
void rd_send_control(rd_link *link, const rd_packet *head, const void *payload, size_t size);
void rd_flush_controls(rd_link *link);
void rd_drop_controls(rd_link *link);
/* Sends a signature's text, unless the peer has it. False if there is no room for now. */
bool rd_link_define(rd_link *link, const rd_signature *signature);
/* Call it before that, for a signature with an annex. One too long for a packet stays behind. */
bool rd_link_annex(rd_link *link, const rd_signature *signature, const rd_piece *annex);
void rd_release_credit(rd_link *link, const rd_packet *packet);

/* Counts a task among those for which its link must be polled, or no longer. */
void rd_expect(rd_task *task, bool expecting);
void rd_enqueue(rd_task *task, enum rd_task_state state, rd_node *list);
/* From now until it is over, rd_find_task gives the task. */
void rd_begin_rendezvous(rd_task *task, uint64_t id);
rd_task *rd_find_task(const rd_link *link, enum rd_step_kind kind, uint64_t id);
/* Stops the route and the peer from using a task's memory. */
void rd_reclaim(rd_task *task);

#endif
