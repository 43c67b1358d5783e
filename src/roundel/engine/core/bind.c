/* Bind a program to memory: turn its spans into addresses, and give it scratch. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

enum {
    /* Below this malloc is quick. Above it, fresh pages cost more than the call. */
    KEPT_FROM = 64 << 10,
    KEPT_UP_TO = 128 << 20,
    GAP = 64,
};

static rd_op *allocate(int32_t given, int32_t scratch, int32_t spans, int32_t tasks, size_t rest)
{
    size_t blocks = (size_t)given + (size_t)scratch;
    rd_op *op = malloc(sizeof *op + (size_t)tasks * sizeof(rd_task) +
                       (blocks + (size_t)spans) * sizeof(rd_piece) + rest);
    if (!op)
        return NULL;
    *op = (rd_op){.block_count = given, .task_count = tasks, .grain = 1};
    rd_list_init(&op->node);
    op->tasks = (rd_task *)(op + 1);
    op->blocks = (rd_piece *)(op->tasks + tasks);
    op->pieces = op->blocks + blocks;
    return op;
}

rd_op *rd_op_new(const rd_program *program)
{
    size_t slots = (size_t)program->slots * sizeof(size_t);
    size_t bundles = (size_t)program->envelopes * sizeof(rd_envelope) + program->bundle_bytes;
    rd_op *op = allocate(program->inputs + program->outputs, program->scratch_count,
                         program->span_count, program->step_count, slots + bundles);
    if (op) {
        op->program = program;
        op->outputs = program->outputs;
        if (bundles)
            op->bundles.envelopes =
                (rd_envelope *)((char *)(op->pieces + program->span_count) + slots);
    }
    return op;
}

rd_op *rd_op_new_message(enum rd_step_kind kind, int32_t peer, int32_t tag, int32_t blocks)
{
    rd_op *op = allocate(blocks, 0, blocks, 1, 0);
    if (op) {
        op->message = (rd_step){.kind = (uint8_t)kind, .peer = peer, .ordinal = tag, .fused = -1};
        op->message.operands[kind == RD_SEND ? RD_LEFT : RD_TARGET].count = blocks;
        op->outputs = kind == RD_RECV ? blocks : 0;
    }
    return op;
}

/* The byte at a position in a block of this many bytes. */
static size_t byte_at(const rd_op *op, size_t bytes, int64_t position)
{
    if (position == 0 || position == RD_ONE)
        return position ? bytes : 0;
    __extension__ unsigned __int128 scaled =
        (unsigned __int128)(bytes / op->grain) * (uint64_t)position;
    return (size_t)(scaled / RD_ONE) * op->grain;
}

static bool take_scratch(rd_op *op, size_t bytes)
{
    if (op->scratch.bytes >= bytes) /* from an earlier binding */
        return true;
    free(op->scratch.address);
    op->scratch = (rd_piece){0};
    if (bytes >= KEPT_FROM) {
        rd_engine *engine = op->context->engine;
        rd_lock(engine);
        if (engine->ops.spare_scratch.bytes >= bytes && !(op->flags & RD_PERSISTENT)) {
            op->scratch = engine->ops.spare_scratch;
            engine->ops.spare_scratch = (rd_piece){0};
        }
        rd_unlock(engine);
    }
    if (!op->scratch.address) {
        op->scratch = rd_contiguous(malloc(bytes), bytes);
        if (op->scratch.address && bytes >= RD_HUGE_PAGES_FROM)
            rd_prefer_huge_pages(op->scratch.address, bytes);
    }
    return op->scratch.address;
}

/* A temporary's blocks lie one after another from the start of its slot. */
static bool lay_out_scratch(rd_op *op)
{
    const rd_program *program = op->program;
    rd_piece *blocks = op->blocks + op->block_count;
    size_t *slots = (size_t *)(op->pieces + program->span_count), end = 0, total = 0;
    memset(slots, 0, (size_t)program->slots * sizeof *slots);
    for (int32_t i = 0; i < program->scratch_count; i++) {
        const rd_scratch *scratch = &program->scratch[i];
        size_t whole = op->blocks[scratch->model].bytes;
        size_t bytes = byte_at(op, whole, scratch->stop) - byte_at(op, whole, scratch->start);
        blocks[i] = rd_contiguous(NULL, bytes);
        if (__builtin_add_overflow(scratch->starts ? 0 : end, blocks[i].bytes, &end))
            return false;
        if (end > slots[scratch->slot])
            slots[scratch->slot] = end;
    }
    for (int32_t slot = 0; slot < program->slots; slot++) {
        size_t bytes = slots[slot];
        slots[slot] = total;
        if (bytes > PTRDIFF_MAX || (total += rd_lines(bytes) + GAP) > PTRDIFF_MAX)
            return false;
    }
    if (!take_scratch(op, total + GAP))
        return false;
    char *base = op->scratch.address + -(uintptr_t)op->scratch.address % GAP, *next = base;
    for (int32_t i = 0; i < program->scratch_count; i++) {
        const rd_scratch *scratch = &program->scratch[i];
        blocks[i].address = scratch->starts ? base + slots[scratch->slot] : next;
        next = blocks[i].address + blocks[i].bytes;
    }
    return true;
}

static rd_piece piece_of(const rd_op *op, int32_t index)
{
    if (!op->program)
        return op->blocks[index];
    const rd_span *span = &op->program->spans[index];
    const rd_piece *block = &op->blocks[span->block];
    size_t whole = block->bytes, unused = 0;
    if (span->block >= op->block_count) {
        const rd_scratch *scratch = &op->program->scratch[span->block - op->block_count];
        whole = op->blocks[scratch->model].bytes;
        unused = byte_at(op, whole, scratch->start);
    }
    size_t start = byte_at(op, whole, span->start);
    size_t bytes = byte_at(op, whole, span->stop) - start;
    return block->layout ? (rd_piece){block->address, bytes, block->layout, start}
                         : rd_contiguous(block->address + (start - unused), bytes);
}

/* Fills in an operand's pieces and returns its length. A piece takes in those that follow it in
 * memory, and they stay behind empty. */
static size_t resolve(rd_op *op, rd_range spans)
{
    size_t length = 0;
    rd_piece *last = NULL;
    for (int32_t i = spans.first; i < spans.first + spans.count; i++) {
        rd_piece *piece = &op->pieces[i];
        *piece = piece_of(op, i);
        length += piece->bytes;
        if (last && !last->layout && !piece->layout &&
            last->address + last->bytes == piece->address) {
            last->bytes += piece->bytes;
            piece->bytes = 0;
        } else if (piece->bytes) {
            last = piece;
        }
    }
    return length;
}

static void resolve_again(rd_op *op)
{
    for (int32_t i = 0; i < op->task_count && !op->tasks[i].step->carries; i++)
        for (int which = 0; which < RD_OPERANDS; which++)
            resolve(op, op->tasks[i].step->operands[which]);
}

static bool bind_task(rd_op *op, rd_task *task, const rd_step *step)
{
    const rd_context *context = op->context;
    task->op = op;
    task->step = step;
    task->link = step->peer < 0 ? NULL : &context->engine->links[context->members[step->peer]];
    if (step->carries) {
        task->length = task->room = 0;
        return true;
    }
    size_t left = resolve(op, step->operands[RD_LEFT]);
    size_t right = resolve(op, step->operands[RD_RIGHT]);
    size_t target = resolve(op, step->operands[RD_TARGET]);
    task->length = task->room = step->kind == RD_SEND ? left : target;
    return step->kind == RD_COPY     ? left == target
           : step->kind == RD_REDUCE ? left == target && right == target
                                     : true;
}

enum rd_status rd_op_bind(rd_op *op)
{
    const rd_program *program = op->program;
    if (program ? program->ranks != op->context->size : op->message.peer >= op->context->size)
        return RD_BAD_STEP;
    op->bytes = 0;
    for (int32_t i = 0; i < op->block_count; i++)
        op->bytes += op->blocks[i].bytes;
    if (program && program->scratch_count && !lay_out_scratch(op))
        return RD_NO_MEMORY;
    for (int32_t i = 0; i < op->task_count; i++)
        if (!bind_task(op, &op->tasks[i], program ? &program->steps[i] : &op->message))
            return RD_BAD_LENGTHS;
    return RD_OK;
}

void rd_op_discard(rd_op *op)
{
    free(op->scratch.address);
    if (op->copies || op->fault || op->allocated) {
        free(op->homes);
        free(op->copies);
        free(op->fault);
        free(op->allocated);
    }
    free(op);
}

void rd_op_keep_scratch(rd_op *op)
{
    rd_piece *spare = &op->context->engine->ops.spare_scratch, scratch = op->scratch;
    if (scratch.bytes >= KEPT_FROM && scratch.bytes <= KEPT_UP_TO && scratch.bytes > spare->bytes) {
        op->scratch = *spare;
        *spare = scratch;
    }
}

static int by_address(const void *a, const void *b)
{
    uintptr_t x = (uintptr_t)(*(rd_piece *const *)a)->address;
    uintptr_t y = (uintptr_t)(*(rd_piece *const *)b)->address;
    return (x > y) - (x < y);
}

/* Blocks that overlap or touch do so in the copy as well, and no others. So an in-place call
 * stays one, and pieces merge as before, which keeps every cursor valid. */
static char *copy_blocks(rd_op *op, rd_piece **sorted)
{
    char *next = op->copies, *old_end = NULL;
    for (int32_t i = 0; i < op->block_count; i++) {
        rd_piece *block = sorted[i];
        if (!block->bytes || block->layout)
            continue;
        if ((uintptr_t)block->address > (uintptr_t)old_end) {
            next += GAP + ((uintptr_t)block->address - (uintptr_t)next) % GAP;
            old_end = block->address;
        }
        size_t shared = (size_t)(old_end - block->address);
        block->address = next - shared;
        if (block->bytes > shared) {
            memcpy(next, old_end, block->bytes - shared);
            next += block->bytes - shared;
            old_end += block->bytes - shared;
        }
    }
    return next;
}

/* Blocks with a layout are packed, but keep one, so that they still merge with no other. Where an
 * output block is an input block, both get one copy. */
static void pack_blocks(rd_op *op, char *next)
{
    int32_t inputs = op->block_count - op->outputs;
    for (int32_t i = 0; i < op->block_count; i++) {
        const rd_piece *home = &op->homes[i];
        if (!home->bytes || !home->layout)
            continue;
        int32_t twin = i < inputs ? -1 : inputs - 1;
        while (twin >= 0 && !rd_same_piece(home, &op->homes[twin]))
            twin--;
        if (twin >= 0) {
            op->blocks[i] = op->blocks[twin];
            continue;
        }
        op->blocks[i] = (rd_piece){next, home->bytes, &rd_packed_layout, 0};
        rd_pack(home, 0, next, home->bytes);
        next += home->bytes;
    }
}

bool rd_op_detach(rd_op *op)
{
    if (op->homes || !op->bytes)
        return true;
    for (int32_t i = 0; i < op->task_count; i++)
        if (op->tasks[i].state == RD_DIRECT)
            return false;
    size_t count = (size_t)op->block_count;
    rd_piece *homes = malloc(count * sizeof *homes), **sorted = malloc(count * sizeof *sorted);
    op->copies = homes && sorted ? malloc(op->bytes + count * 2 * GAP) : NULL;
    if (op->copies) {
        op->homes = memcpy(homes, op->blocks, count * sizeof *homes);
        for (size_t i = 0; i < count; i++)
            sorted[i] = &op->blocks[i];
        qsort(sorted, count, sizeof *sorted, by_address);
        pack_blocks(op, copy_blocks(op, sorted));
        resolve_again(op);
        for (int32_t i = 0; i < op->task_count; i++)
            rd_reclaim(&op->tasks[i]);
    } else {
        free(homes);
    }
    free(sorted);
    return op->copies;
}

void rd_op_reattach(rd_op *op)
{
    if (!op->homes)
        return;
    bool written = !op->failed && (!op->program || op->program->writes);
    for (int32_t i = op->block_count - op->outputs; i < op->block_count && written; i++) {
        size_t bytes =
            op->program ? op->blocks[i].bytes : rd_min(op->received, op->blocks[i].bytes);
        rd_unpack(&op->homes[i], 0, op->blocks[i].address, bytes);
    }
    memcpy(op->blocks, op->homes, (size_t)op->block_count * sizeof *op->homes);
    resolve_again(op);
    free(op->homes);
    free(op->copies);
    op->homes = NULL;
    op->copies = NULL;
}
