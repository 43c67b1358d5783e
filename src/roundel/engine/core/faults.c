/* Abort operations, and tell the peers that would otherwise wait for them.
 *
 * A failed collective breaks its context from that call's number on, for every member. Earlier
 * calls run to their end. A failed point-to-point operation concerns only its own message. */
#include <stdlib.h>

#include "engine.h"

rd_fault rd_fault_of(enum rd_fault_code code, int32_t rank)
{
    return (rd_fault){.code = (int32_t)code, .ranks = {rank, -1}};
}

static void abort_task(rd_task *task)
{
    rd_reclaim(task);
    if (task->early)
        rd_message_drop(task->early);
    task->early = NULL;
    rd_expect(task, false);
    rd_list_remove(&task->node);
    rd_table_remove(&task->entry);
    task->state = RD_OVER;
}

void rd_op_abort(rd_op *op, const rd_fault *fault)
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
    return fault->code >= RD_DIFFERENT_CALLS && fault->code <= RD_DIFFERENT_STARTS;
}

/* A rank that only sends finishes its call even if a member never makes it. */
static bool was_skipped(const rd_context *context)
{
    return context->cause.code == RD_CLOSED && context->horizon < context->upcoming &&
           !context->aborted;
}

void rd_keep_unreported(rd_context *context)
{
    rd_fault *kept = &context->engine->health.unreported;
    if (!context->reported && !is_disagreement(kept) &&
        (is_disagreement(&context->cause) || was_skipped(context)))
        *kept = context->cause;
}

static void tell_members(rd_context *context)
{
    rd_packet head = {.kind = RD_BREAK, .context = context->id, .number = context->horizon};
    for (int32_t rank = 0; rank < context->size; rank++)
        if (rank != context->rank)
            rd_send_control(&context->engine->links[context->members[rank]], &head, &context->cause,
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
    RD_EACH(rd_op, op, &context->running, node)
        if (op->program && op->number >= number)
            rd_op_abort(op, &context->cause);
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
        rd_send_control(task->link, &head, fault, sizeof *fault);
    }
    rd_op_abort(op, fault);
}

/* The collectives come first, as failing one can end others. Failing a message ends only that. */
void rd_fail_everything(rd_engine *engine, const rd_fault *fault)
{
    RD_EACH(rd_context, context, &engine->contexts, node) {
        uint64_t first = UINT64_MAX;
        RD_EACH(rd_op, op, &context->running, node)
            if (op->program && !op->failed && op->number < first)
                first = op->number;
        rd_context_break(context, first, fault, true);
        RD_EACH(rd_op, op, &context->running, node)
            rd_op_fail(op, fault);
    }
}
