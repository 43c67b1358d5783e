/* Keep the messages that came before their receives, and note those that never get one. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

rd_message *rd_message_store(rd_link *link, const rd_packet *packet, const char *payload)
{
    size_t size = rd_payload_size(packet);
    bool described = packet->signature & RD_DESCRIBED;
    rd_message *message = malloc(sizeof *message + size + (described ? RD_TEXT : 0));
    if (!message) {
        link->engine->health.exhausted = true;
        return NULL;
    }
    rd_list_init(&message->node);
    for (int way = 0; way < RD_INDEXES; way++)
        message->entries[way].table = NULL;
    message->link = link;
    memcpy(&message->packet, packet, offsetof(rd_packet, flag));
    rd_copy(message->payload, payload, size);
    link->engine->counts.copied += size;
    if (described && link->texts) /* a later text may take its slot before the message is read */
        memcpy(message->payload + size, link->texts[packet->signature % RD_TEXTS].text, RD_TEXT);
    else if (described)
        memset(message->payload + size, 0, RD_TEXT);
    return message;
}

const char *rd_description_of(const rd_message *message)
{
    return message->payload + rd_payload_size(&message->packet);
}

void rd_message_drop(rd_message *message)
{
    rd_list_remove(&message->node);
    for (int way = 0; way < RD_INDEXES; way++)
        rd_table_remove(&message->entries[way]);
    rd_release_credit(message->link, &message->packet);
    free(message);
}

void rd_context_drop_early(rd_context *context, uint64_t from_number)
{
    RD_EACH(rd_message, message, &context->early, node)
        if (rd_number_of(&message->packet) >= from_number)
            rd_message_drop(message);
}

void rd_note_unreceived(rd_engine *engine, int32_t source, int32_t dest, int32_t tag, size_t bytes)
{
    rd_unreceived *all = &engine->health.unreceived;
    if (all->count < RD_LISTED)
        all->first[all->count] = (rd_lost_message){source, dest, tag, bytes};
    all->count++;
}

/* A collective's message is left over from a call that this rank made only if that is persistent.
 * After a failure, the ranks may well have stopped at different runs. */
void rd_note_leftover(rd_context *context, const rd_link *link, const rd_packet *packet)
{
    rd_engine *engine = context->engine;
    bool intact = !context->cause.code || context->cause.code == RD_CLOSED;
    if (packet->number & RD_POINT_TO_POINT)
        rd_note_unreceived(engine, link->rank, engine->rank, (int32_t)packet->address,
                           rd_message_length(packet));
    else if (intact && rd_number_of(packet) < context->upcoming && !engine->health.unreported.code)
        engine->health.unreported = rd_extra_start(link, packet);
}

void rd_note_unopened(rd_context *context)
{
    rd_fault *kept = &context->engine->health.unreported;
    if (context->size)
        return;
    RD_EACH(rd_message, message, &context->early, node)
        if (!kept->code && message->packet.kind == RD_EAGER)
            *kept = (rd_fault){.code = RD_CLOSED,
                               .ranks = {context->engine->rank, message->link->rank},
                               .number = context->upcoming};
}

void rd_context_drop_messages(rd_context *context)
{
    rd_node *lists[] = {&context->unexpected, &context->early};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        RD_EACH(rd_message, message, lists[i], node) {
            if (message->packet.kind != RD_PROBE)
                rd_note_leftover(context, message->link, &message->packet);
            rd_message_drop(message);
        }
}
