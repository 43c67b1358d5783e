/* Contexts, and the messages that wait in them. */
#ifndef RD_CONTEXT_H
#define RD_CONTEXT_H

#include "state.h"

/* The ways in which a receive may name a point-to-point message that is not the oldest. */
enum { RD_BY_BOTH, RD_BY_SOURCE, RD_BY_TAG, RD_INDEXES };

/* A message that came before its receive. */
struct rd_message {
    rd_node node;
    rd_link *link;
    rd_entry entries[RD_INDEXES]; /* a collective's has only the first */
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
    rd_node node; /* among the engine's */
    rd_entry entry;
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
    uint64_t starts;        /* of its persistent collectives */
    uint64_t horizon;       /* calls from this number on fail with `cause` */
    rd_fault cause;
    rd_call_count *call_count;
    rd_node running; /* operations */
    rd_table ops;    /* the collective ones that are not over, by number */
    rd_node early;   /* the messages that wait for a collective, in the order of arrival */
    rd_table early_by_run;
    rd_node unexpected; /* the same for point-to-point */
    rd_table unexpected_by_envelope, posted_by_envelope;
    uint64_t posts; /* counts the receives that were posted */
    struct {
        uint64_t signature, extent;
    } history[RD_HISTORY];
};

/* Visits each running operation of an engine. The body may end the one that it is given. */
#define RD_EACH_RUNNING(name, engine)                                                              \
    RD_EACH(rd_context, name##_context, &(engine)->contexts, node)                                 \
        RD_EACH(rd_op, name, &name##_context->running, node)

/* ---- unexpected.c */

/* A copy that is in no list yet. NULL if memory ran out. */
rd_message *rd_message_store(rd_link *link, const rd_packet *packet, const char *payload);
void rd_message_drop(rd_message *message);
/* The text of the signature of a message that is RD_DESCRIBED. */
const char *rd_description_of(const rd_message *message);
void rd_context_drop_early(rd_context *context, uint64_t from_number);
/* Drops all that wait in a context, and notes those that should have been received. */
void rd_context_drop_messages(rd_context *context);
void rd_note_unreceived(rd_engine *engine, int32_t source, int32_t dest, int32_t tag, size_t bytes);
/* Notes a message that has come to a closed context, if somebody should have received it. */
void rd_note_leftover(rd_context *context, const rd_link *link, const rd_packet *packet);
/* Notes a collective's message in a context that this rank has not opened, as a skipped call. */
void rd_note_unopened(rd_context *context);

/* ---- cards.c */

/* Puts an RD_CLOSE on a card, with the text of its signature if there is one. NULL if no card is
 * free. The card is taken once it has been shown to a peer. */
rd_card *rd_card_write(rd_engine *engine, const rd_packet *farewell, const rd_signature *text);
void rd_card_show(rd_card *card, rd_link *link);
/* Hands on those that were shown to this rank, as packets. */
typedef void rd_packet_handler(rd_link *link, const rd_packet *packet, const char *payload);
void rd_card_take(rd_engine *engine, rd_packet_handler *handle);

/* ---- context.c */

rd_context *rd_context_find(rd_engine *engine, uint64_t id); /* makes it if need be */
rd_context *rd_context_open(rd_engine *engine, uint64_t id, const int32_t *members, int32_t size,
                            int32_t rank);
void rd_context_release(rd_context *context);
void rd_context_close(rd_context *context);
void rd_context_collect(rd_context *context); /* frees it if nobody can mention it again */
void rd_context_free(rd_context *context);

#endif
