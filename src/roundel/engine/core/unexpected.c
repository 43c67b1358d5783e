/* Keep the messages that came before their receives. */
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
    message->link = link;
    memcpy(&message->packet, packet, offsetof(rd_packet, flag));
    rd_copy(message->payload, payload, size);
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
    rd_release_credit(message->link, &message->packet);
    free(message);
}

void rd_context_drop_early(rd_context *context, uint64_t from_number)
{
    for (int bucket = 0; bucket < RD_BUCKETS; bucket++)
        for (rd_message **at = &context->early[bucket], *message; (message = *at);)
            if (rd_number_of(&message->packet) < from_number) {
                at = &message->next;
            } else {
                *at = message->next;
                rd_message_drop(message);
            }
}

void rd_context_drop_messages(rd_context *context)
{
    RD_EACH(rd_message, message, &context->unexpected, node)
        rd_message_drop(message);
    rd_context_drop_early(context, 0);
}
