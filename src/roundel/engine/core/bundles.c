/* Carry the short blocks of an alltoallv in bundles, which other ranks pass on.
 *
 * schedule/bundles.py lays out the program. Its first steps send each block straight to its rank.
 * The others, the carriers, are an alltoall of envelopes. An envelope holds a short block, or says
 * that the block comes straight. So the sender alone decides, and the receiver checks the length.
 *
 * A bundle is the lengths of its envelopes, and then their bytes. */
#include <string.h>

#include "engine.h"

static const rd_envelope COMES_STRAIGHT = {NULL, UINT16_MAX};

static size_t bytes_in(rd_envelope envelope)
{
    return envelope.length <= RD_LONGEST_BUNDLED ? envelope.length : 0;
}

/* Visits the envelopes that a step names. */
#define EACH_ENVELOPE(name, task, which)                                                           \
    for (const rd_span *span = &(task)->op->program->spans[(task)->step->operands[which].first],   \
                       *end = span + (task)->step->operands[which].count;                          \
         span < end; span++)                                                                       \
        for (rd_envelope *name = (task)->op->bundles.envelopes + span->start;                      \
             name < (task)->op->bundles.envelopes + span->stop; name++)

static char *take_room(rd_op *op, size_t bytes)
{
    op->bundles.next += bytes;
    return op->bundles.next - bytes;
}

static rd_link *link_of(const rd_task *task)
{
    const rd_context *context = task->op->context;
    return &context->engine->links[context->members[task->step->peer]];
}

/* A carrier's first span needs no piece, so that one holds its bundle. */
static void attach(rd_task *task, int which, char *bundle, size_t bytes)
{
    rd_piece *piece = &task->op->pieces[task->step->operands[which].first];
    *piece = rd_contiguous(bundle, task->length = bytes);
    task->cursors[which] = (rd_cursor){piece, 0};
}

/* ---- The start. A task has no link while it may have nothing to do with its peer, who is then
 * free to leave. */

void rd_bundles_reset(rd_op *op)
{
    op->bundles.next = (char *)(op->bundles.envelopes + op->program->envelopes);
    op->bundles.envelopes[op->context->rank] = COMES_STRAIGHT;
}

static void fill_envelope(rd_task *send)
{
    rd_op *op = send->op;
    rd_envelope *envelope = &op->bundles.envelopes[send->step->peer];
    rd_cursor block = {&op->blocks[send->step->peer], 0};
    size_t length = block.piece->bytes;
    send->bundled = length <= RD_LONGEST_BUNDLED;
    send->link = send->bundled ? NULL : link_of(send);
    *envelope = COMES_STRAIGHT;
    if (send->bundled) {
        *envelope = (rd_envelope){take_room(op, length), (uint16_t)length};
        rd_cursor_gather(&block, envelope->bytes, length);
        op->context->engine->counts.copied += length;
    }
}

void rd_bundles_prepare(rd_task *task)
{
    const rd_step *step = task->step;
    if (step->carries && step->kind == RD_RECV) {
        size_t most = rd_bundle_room(rd_width(task->op->program, step->operands[RD_TARGET]));
        attach(task, RD_TARGET, take_room(task->op, most), most);
    } else if (step->carries) {
        task->bundled = true;
    } else if (step->kind == RD_SEND) {
        fill_envelope(task);
    } else if (step->kind == RD_RECV) {
        task->bundled = task->length <= RD_LONGEST_BUNDLED;
        task->link = task->bundled ? NULL : link_of(task);
        task->waits += task->bundled;
    }
}

/* ---- The carriers */

static void pack(rd_task *send)
{
    rd_op *op = send->op;
    char *bundle = op->bundles.next, *lengths = bundle;
    take_room(op, rd_width(op->program, send->step->operands[RD_LEFT]) * sizeof(uint16_t));
    EACH_ENVELOPE(envelope, send, RD_LEFT)
    {
        size_t bytes = bytes_in(*envelope);
        memcpy(lengths, &envelope->length, sizeof(uint16_t));
        lengths += sizeof(uint16_t);
        op->context->engine->counts.copied += bytes;
        if (bytes)
            memcpy(take_room(op, bytes), envelope->bytes, bytes);
    }
    attach(send, RD_LEFT, bundle, (size_t)(op->bundles.next - bundle));
}

/* The bytes stay where they are. No lengths can add up to more than the receive's room. */
static void unpack(const rd_task *receive)
{
    rd_range spans = receive->step->operands[RD_TARGET];
    char *lengths = receive->op->pieces[spans.first].address;
    char *bytes = lengths + rd_width(receive->op->program, spans) * sizeof(uint16_t);
    EACH_ENVELOPE(envelope, receive, RD_TARGET)
    {
        memcpy(&envelope->length, lengths, sizeof(uint16_t));
        lengths += sizeof(uint16_t);
        envelope->bytes = bytes;
        bytes += bytes_in(*envelope);
    }
}

/* It has one span on each side, and they are equally wide. */
static void pass_on(const rd_task *copy)
{
    const rd_span *spans = copy->op->program->spans;
    const rd_envelope *from =
        copy->op->bundles.envelopes + spans[copy->step->operands[RD_LEFT].first].start;
    EACH_ENVELOPE(envelope, copy, RD_TARGET)
    *envelope = *from++;
}

/* ---- The end */

static rd_envelope envelope_for(const rd_task *receive)
{
    return receive->op->bundles.envelopes[receive->op->program->ranks + receive->step->peer];
}

static bool fits(rd_task *receive, size_t length)
{
    rd_op *op = receive->op;
    if (length == receive->length)
        return true;
    rd_packet theirs = {.kind = RD_ANNOUNCE,
                        .length = length,
                        .signature = op->signature->hash,
                        .extent = op->extent};
    rd_fault fault = rd_wrong_length(link_of(receive), &theirs, receive);
    fault.number = op->number;
    rd_op_fail(op, &fault);
    return false;
}

/* Every envelope has come, so each receive learns which way its block takes. */
static bool hand_out(rd_op *op)
{
    for (rd_task *task = op->tasks; !task->step->carries; task++) {
        if (task->step->kind != RD_RECV)
            continue;
        size_t length = envelope_for(task).length;
        bool waited = task->bundled;
        if (length > RD_LONGEST_BUNDLED) {
            task->bundled = false;
            task->link = link_of(task);
        } else if (!fits(task, length)) {
            return false;
        }
        if (waited && --task->waits == 0)
            rd_task_ready(task);
    }
    return true;
}

void rd_bundles_work(rd_task *task)
{
    rd_op *op = task->op;
    const rd_step *step = task->step;
    if (step->kind == RD_RECV) {
        rd_accept(task, &(rd_packet){.kind = RD_EAGER}, envelope_for(task).bytes);
        return;
    }
    if (step->kind == RD_SEND && step->carries) {
        pack(task);
        task->bundled = false;
        rd_list_move(&op->context->engine->ready.sends, &task->node);
        return;
    }
    if (step->kind == RD_COPY)
        pass_on(task);
    else if (step->kind == RD_FENCE && task[-1].step->kind == RD_RECV)
        unpack(task - 1);
    if (task < op->tasks + op->task_count - 1 || hand_out(op))
        rd_task_finish(task);
}
