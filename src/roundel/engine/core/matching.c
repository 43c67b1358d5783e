/* Bring each message to its receive, and notice when the ranks disagree.
 *
 * A collective's message is matched by context, call number, run and address. */
#include "engine.h"

static void break_at(rd_context *context, uint64_t number, rd_fault fault)
{
    fault.number = number;
    rd_context_break(context, number, &fault, true);
}

static bool is_same_call(const rd_packet *packet, uint64_t signature, uint64_t extent)
{
    if (packet->signature == signature && rd_extent_of(packet) == extent)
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

/* Only for a bundle, or a schedule in which no step reads what has been received. */
static bool shorten(rd_task *task, const rd_packet *packet)
{
    if (!(task->op->flags & RD_MAY_BE_SHORT || task->step->carries) ||
        rd_message_length(packet) > task->length)
        return false;
    task->length = rd_message_length(packet);
    return true;
}

/* The receive for a message of the running operation; NULL if the message doesn't fit it. */
static rd_task *receiver(rd_op *op, const rd_link *link, const rd_packet *packet)
{
    int32_t step = rd_program_receiver(op->program, packet->address);
    rd_task *task = step < 0 ? NULL : &op->tasks[step];
    if (rd_message_length(packet))
        rd_note_remark(op, packet, link->rank);
    if (!task || task->early || task->state > RD_POSTED)
        break_at(op->context, op->number,
                 rd_disagreement(link, packet, op->signature->hash, op->extent));
    else if (task->length != rd_message_length(packet) && !op->unsized && !shorten(task, packet))
        break_at(op->context, op->number, rd_wrong_length(link, packet, task));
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
    if (!differs && packet->kind != RD_PROBE && (uint16_t)packet->number)
        break_at(context, number, rd_extra_start(link, packet));
    else if (differs || packet->kind != RD_PROBE)
        break_at(context, number, rd_disagreement(link, packet, signature, extent));
}

/* A persistent operation's first run shares its key with a call that is not persistent, so that
 * either finds the other's messages. */
static uint64_t run_key(uint64_t number, uint16_t run) { return number << 16 | (run ? run : 1); }

static bool hold_early(rd_context *context, rd_link *link, const rd_packet *packet,
                       const char *payload)
{
    if (context->closed) {
        rd_note_leftover(context, link, packet);
        return false;
    }
    rd_message *message = rd_message_store(link, packet, payload);
    if (message) {
        rd_list_append(&context->early, &message->node);
        rd_table_add(&context->early_by_run, message->entries,
                     run_key(rd_number_of(packet), (uint16_t)packet->number));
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

/* A sender that got no farewell can't know that we have left without making its call. */
static void note_skipped(const rd_context *context, const rd_link *link, const rd_packet *packet)
{
    rd_fault *kept = &context->engine->health.unreported;
    if (kept->code || packet->kind != RD_EAGER)
        return;
    *kept = (rd_fault){.code = RD_CLOSED, .ranks = {context->engine->rank, link->rank}};
    kept->number = context->upcoming;
}

/* Whether it stored the message. */
static bool collective_arrival(rd_context *context, rd_link *link, const rd_packet *packet,
                               const char *payload)
{
    uint64_t number = rd_number_of(packet);
    if (link->unaware && context->closed && number >= context->upcoming)
        note_skipped(context, link, packet);
    if (number >= context->horizon)
        return false;
    if (number >= context->upcoming)
        return hold_early(context, link, packet, payload);
    rd_entry *entry = rd_table_first(&context->ops, number);
    if (!entry) {
        judge_stray(context, link, packet);
        return false;
    }
    rd_op *op = RD_OWNER(entry, rd_op, entry);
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
    rd_entry *next = rd_table_first(&op->context->early_by_run, run_key(op->number, op->run));
    while (next && op->number < op->context->horizon) {
        rd_message *message = RD_OWNER(next, rd_message, entries);
        const rd_packet *packet = &message->packet;
        next = rd_table_after(next);
        if (!agrees(op, message->link, packet))
            return;
        bool counts = packet->kind != RD_PROBE;
        if (counts && !is_for_this_run(op, packet))
            continue;
        rd_table_remove(message->entries);
        rd_list_remove(&message->node);
        rd_task *task = counts ? receiver(op, message->link, packet) : NULL;
        if (task)
            task->early = message;
        else
            rd_message_drop(message);
    }
}

void rd_match_arrival(rd_link *link, const rd_packet *packet, const char *payload)
{
    rd_context *context = rd_context_find(link->engine, packet->context);
    if (!context)
        link->engine->health.exhausted = true;
    else if (packet->number & RD_POINT_TO_POINT
                 ? rd_message_arrives(context, link, packet, payload)
                 : collective_arrival(context, link, packet, payload))
        return;
    rd_release_credit(link, packet);
}

void rd_match_receive(rd_task *task)
{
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
    if (!task->op->program && rd_receive_or_post(task))
        return;
    task->state = RD_POSTED;
    rd_expect(task, true);
}
