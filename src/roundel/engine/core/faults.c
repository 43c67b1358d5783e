/* Abort operations, and tell the peers that would otherwise wait for them.
 *
 * A failed collective breaks its context from that call's number on, for every member. Earlier
 * calls run to their end. A failed point-to-point operation concerns only its own message. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

rd_fault rd_fault_of(enum rd_fault_code code, int32_t rank)
{
    return (rd_fault){.code = (int32_t)code, .ranks = {rank, -1}};
}

static void abort_task(rd_task *task)
{
    rd_route *route = task->op->context->engine->route;
    if (task->state == RD_ANNOUNCED)
        rd_withdraw(task->link);
    if (task->state == RD_DIRECT && route)
        route->abandon(route, task);
    if (task->early)
        rd_message_drop(task->early);
    task->early = NULL;
    rd_expect(task, false);
    rd_list_remove(&task->node);
    task->state = RD_OVER;
}

static void abort_op(rd_op *op, const rd_fault *fault)
{
    if (!rd_op_running(op) || op->failed)
        return;
    op->failed = true;
    op->context->aborted |= op->program != NULL;
    if ((op->fault = malloc(sizeof *fault)))
        *op->fault = *fault;
    for (int32_t i = 0; i < op->task_count; i++)
        abort_task(&op->tasks[i]);
    rd_op_settle(op);
}

static bool is_disagreement(const rd_fault *fault)
{
    return fault->code == RD_DIFFERENT_CALLS || fault->code == RD_DIFFERENT_LENGTHS;
}

/* A rank that only sends finishes its call even if a member never makes it. */
static bool was_skipped(const rd_context *context)
{
    return context->cause.code == RD_CLOSED && context->horizon < context->upcoming &&
           !context->aborted;
}

void rd_keep_unreported(rd_context *context)
{
    rd_fault *kept = &context->engine->unreported;
    if (!context->reported && !is_disagreement(kept) &&
        (is_disagreement(&context->cause) || was_skipped(context)))
        *kept = context->cause;
}

static void tell_members(rd_context *context)
{
    rd_packet head = {.kind = RD_BREAK, .context = context->id, .number = context->horizon};
    for (int32_t rank = 0; rank < context->size; rank++)
        if (rank != context->rank)
            rd_link_note(&context->engine->links[context->members[rank]], &head, &context->cause,
                         sizeof context->cause);
    context->told = true;
}

void rd_context_retell(rd_context *context)
{
    if (context->horizon < context->upcoming && !context->told)
        tell_members(context);
}

void rd_context_break(rd_context *context, uint64_t number, const rd_fault *fault, bool tell)
{
    if (number >= context->horizon)
        return;
    rd_engine *engine = context->engine;
    context->horizon = number;
    context->cause = *fault;
    context->told = false;
    if (context->closed) {
        rd_keep_unreported(context);
        return;
    }
    if (tell)
        tell_members(context);
    rd_context_drop_early(context, number); /* or their senders would never get the credit back */
    RD_EACH(rd_op, op, &engine->running, node)
        if (op->context == context && op->program && op->number >= number)
            abort_op(op, &context->cause);
}

void rd_op_fail(rd_op *op, const rd_fault *fault)
{
    if (!rd_op_running(op) || op->failed)
        return;
    rd_task *task = op->tasks;
    if (op->program) {
        rd_context_break(op->context, op->number, fault, true);
    } else if (task->state >= RD_ANNOUNCED) {
        uint8_t kind = op->message.kind == RD_SEND ? RD_REVOKE : RD_REFUSE;
        rd_packet head = {.kind = kind, .context = op->context->id, .id = task->id};
        rd_link_note(task->link, &head, fault, sizeof *fault);
    }
    abort_op(op, fault);
}

/* Aborting one operation can abort others, so each search starts afresh. */
void rd_fail_everything(rd_engine *engine, const rd_fault *fault)
{
    for (rd_node *at = engine->running.next; at != &engine->running;) {
        rd_op *op = RD_OWNER(at, rd_op, node);
        if (op->failed) {
            at = at->next;
        } else {
            rd_op_fail(op, fault);
            at = engine->running.next;
        }
    }
}

/* The peer gave up its end of an announced point-to-point message. */
static void end_message(rd_link *link, const rd_packet *packet, const rd_fault *fault)
{
    int our_kind = packet->kind == RD_REVOKE ? RD_RECV : RD_SEND;
    RD_EACH(rd_op, op, &link->engine->running, node)
        if (!op->program && op->message.kind == our_kind && op->tasks->link == link &&
            op->tasks->state >= RD_ANNOUNCED && op->tasks->id == packet->id) {
            abort_op(op, fault);
            return;
        }
    rd_context *context =
        our_kind == RD_RECV ? rd_context_find(link->engine, packet->context) : NULL;
    if (context)
        RD_EACH(rd_message, message, &context->unexpected, node)
            if (message->link == link && message->packet.kind == RD_ANNOUNCE &&
                message->packet.id == packet->id)
                rd_message_drop(message);
}

void rd_handle_fault(rd_link *link, const rd_packet *packet, const char *payload)
{
    rd_fault fault = rd_fault_of(RD_CLOSED, link->rank);
    fault.number = packet->number;
    if (packet->kind != RD_CLOSE)
        memcpy(&fault, payload, sizeof fault);
    if (packet->kind == RD_REVOKE || packet->kind == RD_REFUSE) {
        end_message(link, packet, &fault);
        return;
    }
    rd_context *context = rd_context_find(link->engine, packet->context);
    if (!context) {
        link->engine->exhausted = true;
        return;
    }
    rd_context_break(context, packet->number, &fault, false);
    if (packet->kind == RD_CLOSE) {
        context->farewells[link->rank] =
            (rd_farewell){true, packet->number, packet->signature, packet->extent};
        context->leavers++;
        rd_check_all_peers(link->engine);
        rd_context_collect(context);
    }
}
