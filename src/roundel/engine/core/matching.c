/* Bring each message to its receive, and notice when the ranks disagree.
 *
 * A collective's message is matched by context, call number, run and address. A point-to-point
 * message goes to the first receive that fits its source and tag. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

static rd_message *store(rd_link *link, const rd_packet *packet, const char *payload)
{
    size_t size = rd_payload_size(packet);
    bool described = packet->signature & RD_DESCRIBED;
    rd_message *message = malloc(sizeof *message + size + (described ? RD_TEXT : 0));
    if (!message) {
        link->engine->exhausted = true;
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

const rd_signature *rd_own_signature(const rd_engine *engine, uint64_t hash)
{
    const rd_signature *known = &engine->texts[hash % RD_BUCKETS];
    for (int i = 0; i < RD_HISTORY && known->hash != hash; i++)
        known = &engine->evicted[i];
    return hash && known->hash == hash ? known : NULL;
}

static void copy_text(char *into, const rd_signature *known, uint64_t hash)
{
    if (known && known->hash == hash)
        memcpy(into, known->text, RD_TEXT);
}

/* Sets the sender's call beside ours. */
static rd_fault disagreement(const rd_link *link, const rd_packet *packet, uint64_t signature,
                             uint64_t extent)
{
    const rd_engine *engine = link->engine;
    rd_fault fault = rd_fault_of(RD_DIFFERENT_CALLS, link->rank);
    fault.ranks[1] = engine->rank;
    fault.extents[0] = packet->extent;
    fault.extents[1] = extent;
    /* A peer's text may not have come, but we know it if we have made such a call. */
    copy_text(fault.texts[0], rd_own_signature(engine, packet->signature), packet->signature);
    copy_text(fault.texts[0], link->texts ? &link->texts[packet->signature % RD_TEXTS] : NULL,
              packet->signature);
    copy_text(fault.texts[1], rd_own_signature(engine, signature), signature);
    return fault;
}

rd_fault rd_disagreement_with_leaver(const rd_op *op, const rd_link *link)
{
    const rd_farewell *farewell = &op->context->farewells[link->rank];
    rd_packet theirs = {.extent = farewell->extent};
    theirs.signature = farewell->calls == op->number + 1 ? farewell->signature : 0;
    rd_fault fault = disagreement(link, &theirs, op->signature->hash, op->extent);
    fault.number = op->number;
    return fault;
}

static rd_fault wrong_length(const rd_link *link, const rd_packet *packet, const rd_task *task)
{
    rd_fault fault = disagreement(link, packet, task->op->signature->hash, task->op->extent);
    fault.code = RD_DIFFERENT_LENGTHS;
    fault.lengths[0] = rd_message_length(packet);
    fault.lengths[1] = task->length;
    return fault;
}

static void break_at(rd_context *context, uint64_t number, rd_fault fault)
{
    fault.number = number;
    rd_context_break(context, number, &fault, true);
}

static bool is_same_call(const rd_packet *packet, uint64_t signature, uint64_t extent)
{
    if (packet->signature == signature && packet->extent == extent)
        return true;
    return packet->signature >> 32 == signature >> 32 &&
           (rd_takes_any_form(signature) || rd_takes_any_form(packet->signature));
}

static bool agrees(rd_op *op, const rd_link *link, const rd_packet *packet)
{
    if (is_same_call(packet, op->signature->hash, op->extent))
        return true;
    break_at(op->context, op->number, disagreement(link, packet, op->signature->hash, op->extent));
    return false;
}

static bool is_for_this_run(const rd_op *op, const rd_packet *packet)
{
    return rd_op_running(op) && !op->failed && (uint16_t)packet->number == op->run;
}

/* The receive for a message of the running operation; NULL if the message doesn't fit it. */
static rd_task *receiver(rd_op *op, const rd_link *link, const rd_packet *packet)
{
    int32_t step = rd_program_receiver(op->program, packet->address);
    rd_task *task = step < 0 ? NULL : &op->tasks[step];
    if (!task || task->early || task->state > RD_POSTED)
        break_at(op->context, op->number,
                 disagreement(link, packet, op->signature->hash, op->extent));
    else if (task->length != rd_message_length(packet) && !op->unsized)
        break_at(op->context, op->number, wrong_length(link, packet, task));
    else
        return task;
    return NULL;
}

/* A message for a call that is over here shows that the sender made another call than we did.
 * A probe may simply have crossed our messages. */
static void judge_stray(rd_context *context, const rd_link *link, const rd_packet *packet)
{
    uint64_t number = rd_number_of(packet);
    bool remembered = context->upcoming - number <= RD_HISTORY;
    uint64_t signature = remembered ? context->history[number % RD_HISTORY].signature : 0;
    uint64_t extent = remembered ? context->history[number % RD_HISTORY].extent : 0;
    bool differs = remembered && !is_same_call(packet, signature, extent);
    if (packet->kind != RD_PROBE || differs)
        break_at(context, number, disagreement(link, packet, signature, extent));
}

static bool hold_early(rd_context *context, rd_link *link, const rd_packet *packet,
                       const char *payload)
{
    rd_message **bucket = &context->early[rd_number_of(packet) % RD_BUCKETS];
    rd_message *message = context->closed ? NULL : store(link, packet, payload);
    if (message) {
        message->next = *bucket;
        *bucket = message;
    }
    return message;
}

/* An open operation's receive has its message, and waits for its memory. The last one asks. */
static void await_memory(rd_task *task)
{
    rd_expect(task, false);
    task->state = RD_BLOCKED;
    if (--task->op->unsized == 1) {
        task->state = RD_READY;
        rd_list_append(&task->link->engine->callbacks, &task->node);
    }
}

/* These two return whether they stored the message. */
static bool collective_arrival(rd_context *context, rd_link *link, const rd_packet *packet,
                               const char *payload)
{
    uint64_t number = rd_number_of(packet);
    if (number >= context->horizon)
        return false;
    if (number >= context->upcoming)
        return hold_early(context, link, packet, payload);
    rd_op *op = context->ops[number % RD_BUCKETS];
    while (op && op->number != number)
        op = op->next;
    if (!op) {
        judge_stray(context, link, packet);
        return false;
    }
    if (!agrees(op, link, packet) || packet->kind == RD_PROBE)
        return false;
    if (!is_for_this_run(op, packet))
        return hold_early(context, link, packet, payload);
    rd_task *task = receiver(op, link, packet);
    if (!task)
        return false;
    if (task->state == RD_POSTED && !op->unsized) {
        rd_accept(task, packet, payload);
        return false;
    }
    if ((task->early = store(link, packet, payload)) && task->state == RD_POSTED)
        await_memory(task);
    return task->early;
}

/* Breaking the context drops early messages, so the walk ends there. */
void rd_match_early(rd_op *op)
{
    rd_message **at = &op->context->early[op->number % RD_BUCKETS];
    for (rd_message *message; op->number < op->context->horizon && (message = *at);) {
        const rd_packet *packet = &message->packet;
        bool ours = rd_number_of(packet) == op->number;
        if (ours && !agrees(op, message->link, packet))
            return;
        bool counts = ours && packet->kind != RD_PROBE;
        if (!ours || (counts && !is_for_this_run(op, packet))) {
            at = &message->next;
            continue;
        }
        *at = message->next;
        rd_task *task = counts ? receiver(op, message->link, packet) : NULL;
        if (task)
            task->early = message;
        else
            rd_message_drop(message);
    }
}

static bool wants(const rd_task *task, const rd_packet *packet)
{
    const rd_step *step = task->step;
    return (step->peer == RD_ANY || step->peer == (int32_t)(uint32_t)packet->number) &&
           (step->ordinal == RD_ANY || step->ordinal == (int32_t)packet->address);
}

static bool fits(const rd_op *op, const rd_packet *packet, rd_fault *fault)
{
    const rd_task *task = op->tasks;
    size_t length = rd_message_length(packet);
    if (packet->signature && op->signature->hash && packet->signature != op->signature->hash)
        *fault = disagreement(task->link, packet, op->signature->hash, op->extent);
    else if (!(op->flags & RD_ALLOCATES) &&
             (length > task->length || (length < task->length && !(op->flags & RD_MAY_BE_SHORT))))
        *fault = wrong_length(task->link, packet, task);
    else
        return true;
    fault->number = RD_POINT_TO_POINT;
    return false;
}

static bool allocate_for(rd_op *op, size_t length, rd_fault *fault)
{
    op->allocated = aligned_alloc(64, rd_lines(length + 1));
    op->pieces[0] = rd_contiguous(op->allocated, length);
    if (!op->allocated)
        *fault = rd_fault_of(RD_EXHAUSTED, op->context->engine->rank);
    return op->allocated;
}

/* Gives a point-to-point message to a receive. False if that only looked at it. */
static bool meet(rd_task *task, rd_link *link, const rd_packet *packet, const char *payload)
{
    rd_op *op = task->op;
    rd_expect(task, false);
    rd_list_remove(&task->node);
    task->link = link;
    op->source = (int32_t)(uint32_t)packet->number;
    op->tag = (int32_t)packet->address;
    op->received = rd_message_length(packet);
    if (op->flags & RD_PEEKS) {
        rd_task_finish(task);
        return false;
    }
    rd_fault fault;
    if (fits(op, packet, &fault) &&
        (!(op->flags & RD_ALLOCATES) || allocate_for(op, op->received, &fault))) {
        task->length = op->received;
        rd_accept(task, packet, payload);
        return true;
    }
    if (packet->kind == RD_ANNOUNCE)
        rd_link_note(link, &(rd_packet){.kind = RD_REFUSE, .id = packet->id}, &fault, sizeof fault);
    rd_op_fail(op, &fault);
    return true;
}

static bool point_to_point_arrival(rd_context *context, rd_link *link, const rd_packet *packet,
                                   const char *payload)
{
    RD_EACH(rd_task, task, &context->posted, node)
        if (wants(task, packet) && meet(task, link, packet, payload))
            return false;
    rd_message *message = context->closed ? NULL : store(link, packet, payload);
    if (message)
        rd_list_append(&context->unexpected, &message->node);
    return message;
}

void rd_match_arrival(rd_link *link, const rd_packet *packet, const char *payload)
{
    rd_context *context = rd_context_find(link->engine, packet->context);
    if (!context)
        link->engine->exhausted = true;
    else if (packet->number & RD_POINT_TO_POINT
                 ? point_to_point_arrival(context, link, packet, payload)
                 : collective_arrival(context, link, packet, payload))
        return;
    rd_release_credit(link, packet);
}

void rd_match_receive(rd_task *task)
{
    rd_context *context = task->op->context;
    rd_list_remove(&task->node);
    rd_message *early = task->early;
    if (early && task->op->unsized) {
        await_memory(task);
        return;
    }
    if (early) {
        task->early = NULL;
        rd_accept(task, &early->packet, early->payload);
        rd_message_drop(early);
        return;
    }
    if (!task->op->program) {
        RD_EACH(rd_message, message, &context->unexpected, node)
            if (wants(task, &message->packet)) {
                if (meet(task, message->link, &message->packet, message->payload))
                    rd_message_drop(message);
                return;
            }
        rd_list_append(&context->posted, &task->node);
    }
    task->state = RD_POSTED;
    rd_expect(task, true);
}
