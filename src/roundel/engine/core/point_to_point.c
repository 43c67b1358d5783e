/* Bring each point-to-point message to the first receive that fits its source and tag. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

/* ---- Envelopes: a source and a tag, either of which may be RD_ANY */

static uint64_t envelope(int32_t source, int32_t tag)
{
    return (uint64_t)(uint32_t)source << 32 | (uint32_t)tag;
}

static uint64_t wanted_by(const rd_task *task)
{
    return envelope(task->step->peer, task->step->ordinal);
}

/* With RD_INDEXES, that of a receive which wants any message. */
static uint64_t envelope_of(const rd_packet *packet, int way)
{
    return envelope(way <= RD_BY_SOURCE ? (int32_t)(uint32_t)packet->number : RD_ANY,
                    way == RD_BY_BOTH || way == RD_BY_TAG ? (int32_t)packet->address : RD_ANY);
}

static int way_of(const rd_task *task)
{
    if (task->step->peer == RD_ANY)
        return task->step->ordinal == RD_ANY ? RD_INDEXES : RD_BY_TAG;
    return task->step->ordinal == RD_ANY ? RD_BY_SOURCE : RD_BY_BOTH;
}

static rd_task *first_receive(const rd_context *context, const rd_packet *packet)
{
    rd_task *first = NULL;
    for (int way = 0; way <= RD_INDEXES; way++) {
        rd_entry *entry = rd_table_first(&context->posted_by_envelope, envelope_of(packet, way));
        rd_task *task = entry ? RD_OWNER(entry, rd_task, entry) : NULL;
        if (task && (!first || task->id < first->id))
            first = task;
        if (task && context->posted_by_envelope.keys == 1)
            break;
    }
    return first;
}

/* Most receives want the oldest message, so the others are indexed only once one doesn't. */
static void index_messages(rd_context *context)
{
    rd_node *list = &context->unexpected, *at = list->previous;
    while (at != list && !RD_OWNER(at, rd_message, node)->entries->table)
        at = at->previous;
    while ((at = at->next) != list) {
        rd_message *message = RD_OWNER(at, rd_message, node);
        for (int way = 0; way < RD_INDEXES; way++)
            rd_table_add(&context->unexpected_by_envelope, &message->entries[way],
                         envelope_of(&message->packet, way));
    }
}

static rd_message *first_message(rd_context *context, const rd_task *task)
{
    if (rd_list_empty(&context->unexpected))
        return NULL;
    int way = way_of(task);
    rd_message *oldest = RD_OWNER(context->unexpected.next, rd_message, node);
    if (envelope_of(&oldest->packet, way) == wanted_by(task))
        return oldest;
    index_messages(context);
    rd_entry *entry = rd_table_first(&context->unexpected_by_envelope, wanted_by(task));
    return entry ? RD_OWNER(entry - way, rd_message, entries) : NULL;
}

/* ---- Meeting */

rd_fault rd_wrong_length(const rd_link *link, const rd_packet *packet, const rd_task *task)
{
    rd_fault fault = rd_disagreement(link, packet, task->op->signature->hash, task->op->extent);
    fault.code = RD_DIFFERENT_LENGTHS;
    fault.lengths[0] = rd_message_length(packet);
    fault.lengths[1] = task->length;
    return fault;
}

static bool fits(const rd_op *op, const rd_packet *packet, rd_fault *fault)
{
    const rd_task *task = op->tasks;
    size_t length = rd_message_length(packet);
    if (packet->signature && op->signature->hash && packet->signature != op->signature->hash &&
        !(op->form && packet->signature & RD_DESCRIBED))
        *fault = rd_disagreement(task->link, packet, op->signature->hash, op->extent);
    else if (!(op->flags & RD_ALLOCATES) &&
             (length > task->length || (length < task->length && !(op->flags & RD_MAY_BE_SHORT))))
        *fault = rd_wrong_length(task->link, packet, task);
    else
        return true;
    fault->number = RD_POINT_TO_POINT;
    return false;
}

static bool allocate_for(rd_op *op, size_t length, rd_fault *fault)
{
    free(op->allocated); /* by a persistent run that failed */
    op->allocated = aligned_alloc(64, rd_lines(length + 1));
    op->pieces[0] = rd_contiguous(op->allocated, length);
    if (op->allocated && length >= RD_HUGE_PAGES_FROM)
        rd_prefer_huge_pages(op->allocated, length);
    if (!op->allocated)
        *fault = rd_fault_of(RD_EXHAUSTED, op->context->engine->rank);
    return op->allocated;
}

/* `stored` is the message that has the packet, or NULL if that has only just come. */
static void note_form(rd_form *form, const rd_link *link, const rd_packet *packet,
                      const rd_message *stored)
{
    form->extent = packet->extent;
    form->text[0] = 0;
    if (packet->signature & RD_DESCRIBED && link->texts)
        memcpy(form->text,
               stored ? rd_description_of(stored) : link->texts[packet->signature % RD_TEXTS].text,
               RD_TEXT);
}

/* Gives a point-to-point message to a receive. False if that only looked at it. */
static bool meet(rd_task *task, rd_link *link, const rd_packet *packet, const char *payload,
                 const rd_message *stored)
{
    rd_op *op = task->op;
    rd_expect(task, false);
    rd_table_remove(&task->entry);
    task->link = link;
    op->source = (int32_t)(uint32_t)packet->number;
    op->tag = (int32_t)packet->address;
    op->received = rd_message_length(packet);
    if (op->form)
        note_form(op->form, link, packet, stored);
    if (op->flags & RD_PEEKS) {
        rd_task_finish(task);
        return false;
    }
    rd_note_remark(op, packet, link->rank);
    rd_fault fault;
    if (fits(op, packet, &fault) &&
        (!(op->flags & RD_ALLOCATES) || allocate_for(op, op->received, &fault))) {
        task->length = op->received;
        rd_accept(task, packet, payload);
        return true;
    }
    if (packet->kind == RD_ANNOUNCE)
        rd_send_control(link, &(rd_packet){.kind = RD_REFUSE, .id = packet->id}, &fault,
                        sizeof fault);
    rd_op_fail(op, &fault);
    return true;
}

bool rd_message_arrives(rd_context *context, rd_link *link, const rd_packet *packet,
                        const char *payload)
{
    for (rd_task *task; (task = first_receive(context, packet));)
        if (meet(task, link, packet, payload, NULL))
            return false;
    if (context->closed) {
        rd_note_leftover(context, link, packet);
        return false;
    }
    rd_message *message = rd_message_store(link, packet, payload);
    if (message)
        rd_list_append(&context->unexpected, &message->node);
    return message;
}

bool rd_receive_or_post(rd_task *task)
{
    rd_context *context = task->op->context;
    rd_message *message = first_message(context, task);
    if (!message) {
        task->id = context->posts++;
        rd_table_add(&context->posted_by_envelope, &task->entry, wanted_by(task));
    } else if (meet(task, message->link, &message->packet, message->payload, message)) {
        rd_message_drop(message);
    }
    return message;
}

void rd_message_revoked(rd_context *context, const rd_link *link, uint64_t id)
{
    RD_EACH(rd_message, message, &context->unexpected, node)
        if (message->link == link && message->packet.kind == RD_ANNOUNCE &&
            message->packet.id == id) {
            rd_message_drop(message);
            return;
        }
}
