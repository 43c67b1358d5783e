/* Hand each packet that arrives to the code for its kind. */
#include <string.h>

#include "engine.h"

/* The peer gave up its end of an announced point-to-point message. */
static void end_message(rd_link *link, const rd_packet *packet, const rd_fault *fault)
{
    bool revoked = packet->kind == RD_REVOKE;
    rd_task *task = rd_find_task(link, revoked ? RD_RECV : RD_SEND, packet->id);
    rd_context *context = !task && revoked ? rd_context_find(link->engine, packet->context) : NULL;
    if (task)
        rd_op_abort(task->op, fault);
    else if (context)
        rd_message_revoked(context, link, packet->id);
}

static void handle_fault(rd_link *link, const rd_packet *packet, const char *payload)
{
    rd_fault fault;
    memcpy(&fault, payload, sizeof fault);
    if (packet->kind != RD_BREAK) {
        end_message(link, packet, &fault);
        return;
    }
    rd_context *context = rd_context_find(link->engine, packet->context);
    if (context)
        rd_context_break(context, packet->number, &fault, false);
    else
        link->engine->health.exhausted = true;
}

static void handle_close(rd_link *link, const rd_packet *packet)
{
    rd_context *context = rd_context_find(link->engine, packet->context);
    if (!context) {
        link->engine->health.exhausted = true;
        return;
    }
    rd_fault fault = rd_fault_of(RD_CLOSED, link->rank);
    fault.number = packet->number;
    rd_context_break(context, packet->number, &fault, false);
    context->farewells[link->rank] =
        (rd_farewell){true, packet->number, packet->signature, packet->extent};
    context->leavers++;
    rd_check_members(context);
    rd_context_collect(context);
}

void rd_handle_packet(rd_link *link, const rd_packet *packet, const char *payload)
{
    link->engine->activity++;
    switch (packet->kind) {
    case RD_EAGER:
    case RD_ANNOUNCE:
    case RD_PROBE:
        rd_match_arrival(link, packet, payload);
        break;
    case RD_ASK:
    case RD_ASK_DIRECT:
    case RD_DONE:
        rd_handle_answer(link, packet);
        break;
    case RD_DATA:
        rd_handle_fragment(link, packet, payload);
        break;
    case RD_DEFINE:
        rd_handle_define(link, payload);
        break;
    case RD_ANNEX:
        rd_handle_annex(link->engine, payload, packet->size);
        break;
    case RD_CREDIT:
        link->credit += (int64_t)packet->length;
        break;
    case RD_CLOSE:
        handle_close(link, packet);
        break;
    case RD_BYE:
        rd_mark_departed(link, packet->address);
        break;
    default:
        handle_fault(link, packet, payload);
    }
}
