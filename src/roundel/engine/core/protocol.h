/* Carry each message from its send to its receive. packet.h describes the protocol. */
#ifndef RD_PROTOCOL_H
#define RD_PROTOCOL_H

#include "link.h"

/* ---- send.c */

/* Fills in what a message is matched and checked by. */
void rd_sign(rd_packet *packet, const rd_task *task);
void rd_send(rd_task *task);
/* Ends a send whose receiver has left, if it would have gone eagerly. */
bool rd_send_to_nobody(rd_task *task);
/* These two send one packet, and are false if that has to wait. */
bool rd_begin_send(rd_task *task);
bool rd_send_fragment(rd_task *task);
/* The size of a send's next DATA packet, and what follows once that is filled. */
size_t rd_fragment_size(const rd_task *task, size_t limit);
void rd_commit_fragment(rd_task *task, rd_packet *packet, size_t size);
void rd_handle_answer(rd_link *link, const rd_packet *packet);

/* ---- receive.c */

/* Gives a receive the first packet of its message. */
void rd_accept(rd_task *task, const rd_packet *packet, const char *payload);
/* Gives it the next bytes. */
void rd_deliver(rd_task *task, const char *bytes, size_t count);
bool rd_try_answer(rd_task *task); /* false if that has to wait */
void rd_pull_slice(rd_task *task);
/* The receive of a DATA packet; NULL if it was aborted. */
rd_task *rd_fragment_receiver(rd_link *link, const rd_packet *packet);
void rd_handle_fragment(rd_link *link, const rd_packet *packet, const char *payload);

/* ---- point_to_point.c */

rd_fault rd_wrong_length(const rd_link *link, const rd_packet *packet, const rd_task *task);
/* Whether it stored the message. */
bool rd_message_arrives(rd_context *context, rd_link *link, const rd_packet *packet,
                        const char *payload);
/* Gives a receive the oldest message that it wants. False if there is none, and it is posted. */
bool rd_receive_or_post(rd_task *task);
/* Drops an announced message that no receive has met. */
void rd_message_revoked(rd_context *context, const rd_link *link, uint64_t id);

/* ---- matching.c */

void rd_match_arrival(rd_link *link, const rd_packet *packet, const char *payload);
void rd_match_early(rd_op *op);
void rd_match_receive(rd_task *task);

/* ---- bundles.c */

/* At each start of an operation whose program has envelopes: once, and then for each task. */
void rd_bundles_reset(rd_op *op);
void rd_bundles_prepare(rd_task *task);
/* Runs a ready task that is `bundled`. */
void rd_bundles_work(rd_task *task);

/* ---- dispatch.c */

/* It sends no message, but may make tasks ready. The packet is free again afterwards. */
void rd_handle_packet(rd_link *link, const rd_packet *packet, const char *payload);

#endif
