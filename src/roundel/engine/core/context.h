/* Contexts, and the messages that wait in them. */
#ifndef RD_CONTEXT_H
#define RD_CONTEXT_H

#include "state.h"

/* A message that came before its receive. */
struct rd_message {
    rd_node node;
    rd_link *link;
    rd_message *next; /* in its bucket */
    _Alignas(16) rd_packet packet;
    char payload[];
};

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
    rd_call_count *call_count;
    rd_node posted, unexpected; /* point-to-point */
    struct {
        uint64_t signature, extent;
    } history[RD_HISTORY];
    rd_op *ops[RD_BUCKETS];
    rd_message *early[RD_BUCKETS];
};

/* ---- unexpected.c */

/* A copy that is in no list yet. NULL if memory ran out. */
rd_message *rd_message_store(rd_link *link, const rd_packet *packet, const char *payload);
void rd_message_drop(rd_message *message);
/* The text of the signature of a message that is RD_DESCRIBED. */
const char *rd_description_of(const rd_message *message);
void rd_context_drop_early(rd_context *context, uint64_t from_number);
void rd_context_drop_messages(rd_context *context);

/* ---- context.c */

rd_context *rd_context_find(rd_engine *engine, uint64_t id); /* makes it if need be */
rd_context *rd_context_open(rd_engine *engine, uint64_t id, const int32_t *members, int32_t size,
                            int32_t rank);
void rd_context_release(rd_context *context);
void rd_context_close(rd_context *context);
void rd_context_collect(rd_context *context); /* frees it if nobody can mention it again */
void rd_context_free(rd_context *context);

#endif
