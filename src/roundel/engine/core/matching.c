/* Bring each message to its receive, and notice when the ranks disagree.
 *
 * A collective's message is matched by context, call number, run and address. A point-to-point
 * message goes to the first receive that fits its source and tag. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

static rd_fault wrong_length(const rd_link *link, const rd_packet *packet, const rd_task *task)
{
    rd_fault fault = rd_disagreement(link, packet, task->op->signature->hash, task->op->extent);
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
    break_at(op->context, op->number,
             rd_disagreement(link, packet, op->signature->hash, op->extent));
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
                 rd_disagreement(link, packet, op->signature->hash, op->extent));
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
        break_at(context, number, rd_disagreement(link, packet, signature, extent));
}

static bool hold_early(rd_context *context, rd_link *link, const rd_packet *packet,
                       const char *payload)
{
    rd_message **bucket = &context->early[rd_number_of(packet) % RD_BUCKETS];
    rd_message *message = context->closed ? NULL : rd_message_store(link, packet, payload);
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
        rd_list_append(&task->link->engine->ready.callbacks, &task->node);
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
    if ((task->early = rd_message_store(link, packet, payload)) && task->state == RD_POSTED)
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
    if (packet->signature && op->signature->hash && packet->signature != op->signature->hash &&
        !(op->form && packet->signature & RD_DESCRIBED))
        *fault = rd_disagreement(task->link, packet, op->signature->hash, op->extent);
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
    free(op->allocated); /* by a persistent run that failed */
    op->allocated = aligned_alloc(64, rd_lines(length + 1));
    op->pieces[0] = rd_contiguous(op->allocated, length);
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
    rd_list_remove(&task->node);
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

static bool point_to_point_arrival(rd_context *context, rd_link *link, const rd_packet *packet,
                                   const char *payload)
{
    RD_EACH(rd_task, task, &context->posted, node)
        if (wants(task, packet) && meet(task, link, packet, payload, NULL))
            return false;
    rd_message *message = context->closed ? NULL : rd_message_store(link, packet, payload);
    if (message)
        rd_list_append(&context->unexpected, &message->node);
    return message;
}

void rd_match_arrival(rd_link *link, const rd_packet *packet, const char *payload)
{
    rd_context *context = rd_context_find(link->engine, packet->context);
    if (!context)
        link->engine->health.exhausted = true;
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
                if (meet(task, message->link, &message->packet, message->payload, message))
                    rd_message_drop(message);
                return;
            }
        rd_list_append(&context->posted, &task->node);
    }
    task->state = RD_POSTED;
    rd_expect(task, true);
}
