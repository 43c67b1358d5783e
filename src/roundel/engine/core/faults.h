/* Disagreements, failures, and peers that have ended. */
#ifndef RD_FAULTS_H
#define RD_FAULTS_H

#include "state.h"

enum { RD_TICK = 100 * 1000 * 1000 }; /* nanoseconds between looks for dead peers */

/* With a dead member, a collective waits for living ranks only until it is RD_GRACE ticks old, or
 * RD_LEAST_GRACE ticks have passed since the death, whichever is later. It could still finish if
 * the dead one had done its part, but more likely it needs that rank through them. */
enum { RD_GRACE = 4, RD_LEAST_GRACE = 2 };

/* ---- signatures.c */

void rd_remember_signature(rd_engine *engine, const rd_signature *signature);
/* A signature that this rank has used lately, or NULL. */
const rd_signature *rd_own_signature(const rd_engine *engine, uint64_t hash);
void rd_handle_define(rd_link *link, const char *payload);
/* An annex never changes, and lasts as long as the engine. */
typedef struct rd_annex {
    struct rd_annex *next;
    size_t size;
    char bytes[];
} rd_annex;
void rd_handle_annex(rd_engine *engine, const char *payload, size_t size);
void rd_free_annexes(rd_engine *engine);
/* Sets the call that a packet belongs to beside ours. */
rd_fault rd_disagreement(const rd_link *link, const rd_packet *packet, uint64_t signature,
                         uint64_t extent);
/* For a packet from a run of a persistent operation that this rank will never start. */
rd_fault rd_extra_start(const rd_link *link, const rd_packet *packet);

/* ---- faults.c */

rd_fault rd_fault_of(enum rd_fault_code code, int32_t rank);
/* Aborts one operation. rd_op_fail also tells the peers that it would leave waiting. */
void rd_op_abort(rd_op *op, const rd_fault *fault);
void rd_op_fail(rd_op *op, const rd_fault *fault);
void rd_fail_everything(rd_engine *engine, const rd_fault *fault);
void rd_context_break(rd_context *context, uint64_t number, const rd_fault *fault, bool tell);
/* Call before leaving, so that no member blames us for a failure that we only suffered. */
void rd_context_retell(rd_context *context);
void rd_keep_unreported(rd_context *context);

/* ---- peers.c */

/* Fails an operation that needs a peer which will never serve it. */
bool rd_check_peers(rd_op *op);
void rd_check_members(rd_context *context);
void rd_check_all_peers(rd_engine *engine);
/* For a posted point-to-point receive: a sender that has left, if all those it may have did. */
rd_link *rd_absent_sender(const rd_op *op);
void rd_mark_departed(rd_link *link, enum rd_life life);

/* ---- watchdog.c */

/* Looks for peers that have ended: at all of them at once, or as much as is due. */
void rd_look_around(rd_engine *engine);
void rd_watch(rd_engine *engine, int64_t now);

#endif
