/* Load a flat schedule, trusting nothing in it. */
#include "program.h"

#include <stdlib.h>
#include <string.h>

enum { HEADER_WORDS = 8, SCRATCH_WORDS = 5, SPAN_WORDS = 3, STEP_WORDS = 10, EDGE_WORDS = 2 };
enum { MAX_ROWS = 1 << 28 };

static bool below(int64_t value, int64_t limit) { return value >= 0 && value < limit; }

static bool inside(int64_t start, int64_t stop, int64_t low, int64_t high)
{
    return low <= start && start <= stop && stop <= high;
}

static enum rd_status load_scratch(rd_program *program, const int64_t *row)
{
    for (int32_t i = 0; i < program->scratch_count; i++, row += SCRATCH_WORDS) {
        bool continues = i > 0 && row[0] == program->scratch[i - 1].slot;
        if (!below(row[0], program->slots) || !(row[1] || continues) ||
            !below(row[2], program->inputs + program->outputs) ||
            !inside(row[3], row[4], 0, RD_ONE))
            return RD_BAD_SCRATCH;
        program->scratch[i] =
            (rd_scratch){(int32_t)row[0], (int32_t)row[2], row[1], row[3], row[4]};
    }
    return RD_OK;
}

static enum rd_status load_spans(rd_program *program, const int64_t *row)
{
    int32_t given = program->inputs + program->outputs;
    for (int32_t i = 0; i < program->span_count; i++, row += SPAN_WORDS) {
        if (!below(row[0], given + program->scratch_count))
            return RD_BAD_SPAN;
        const rd_scratch *scratch = row[0] < given ? NULL : &program->scratch[row[0] - given];
        if (!inside(row[1], row[2], scratch ? scratch->start : 0, scratch ? scratch->stop : RD_ONE))
            return RD_BAD_SPAN;
        program->spans[i] = (rd_span){(int32_t)row[0], row[1], row[2]};
    }
    return RD_OK;
}

/* Operands take the spans in turn, so that no two share one: binding merges them in place. */
static bool load_operands(rd_program *program, rd_step *step, const int64_t *row,
                          int32_t *next_span)
{
    static const bool has[][RD_OPERANDS] = {
        [RD_SEND] = {true, false, false},   [RD_RECV] = {false, false, true},
        [RD_COPY] = {true, false, true},    [RD_REDUCE] = {true, true, true},
        [RD_FENCE] = {false, false, false},
    };
    for (int which = 0; which < RD_OPERANDS; which++, row += 2) {
        int64_t most = has[step->kind][which] ? program->span_count - *next_span : 0;
        if (row[0] != *next_span || !below(row[1], most + 1))
            return false;
        step->operands[which] = (rd_range){*next_span, (int32_t)row[1]};
        *next_span += (int32_t)row[1];
    }
    rd_range target = step->operands[RD_TARGET];
    for (int32_t i = 0; i < target.count; i++) {
        int32_t block = program->spans[target.first + i].block;
        if (block < program->inputs)
            return false;
        program->writes |= block < program->inputs + program->outputs;
    }
    return true;
}

static enum rd_status load_steps(rd_program *program, const int64_t *row)
{
    int32_t next_span = 0;
    for (int32_t i = 0; i < program->step_count; i++, row += STEP_WORDS) {
        rd_step *step = &program->steps[i];
        bool message = row[0] == RD_SEND || row[0] == RD_RECV;
        bool may_fuse = message && row[3] > i && row[3] < program->step_count;
        if (!below(row[0], RD_FENCE + 1) || !(row[3] == -1 || may_fuse) ||
            (message && !(below(row[1], program->ranks) && below(row[2], RD_MAX_ORDINAL + 1))))
            return RD_BAD_STEP;
        step->kind = (uint8_t)row[0];
        step->peer = message ? (int32_t)row[1] : -1;
        step->ordinal = message ? (int32_t)row[2] : 0;
        step->fused = row[0] == RD_RECV ? (int32_t)row[3] : -1;
        step->readers = row[0] == RD_SEND && may_fuse ? (int32_t)row[3] - i + 1 : 0;
        if (!load_operands(program, step, row + 4, &next_span))
            return RD_BAD_STEP;
        if (step->kind == RD_RECV)
            program->receives[program->receive_count++] =
                (rd_receive){rd_address(step->peer, step->ordinal), i};
    }
    return RD_OK;
}

/* Edges point forwards, so the steps form no cycle. */
static enum rd_status load_edges(rd_program *program, const int64_t *rows, int64_t count)
{
    for (const int64_t *row = rows; row < rows + count * EDGE_WORDS; row += EDGE_WORDS) {
        if (!below(row[1], program->step_count) || !below(row[0], row[1]))
            return RD_BAD_EDGE;
        program->steps[row[0]].successors.count++;
        program->steps[row[1]].waits++;
    }
    for (int32_t i = 0, first = 0; i < program->step_count; i++) {
        int32_t successors = program->steps[i].successors.count;
        program->steps[i].successors = (rd_range){first, 0};
        first += successors;
    }
    for (const int64_t *row = rows; row < rows + count * EDGE_WORDS; row += EDGE_WORDS) {
        rd_range *successors = &program->steps[row[0]].successors;
        program->successors[successors->first + successors->count++] = (int32_t)row[1];
    }
    return RD_OK;
}

static bool same_spans(const rd_program *program, rd_range a, rd_range b)
{
    bool same = a.count == b.count;
    for (int32_t i = 0; same && i < a.count; i++) {
        const rd_span *x = &program->spans[a.first + i], *y = &program->spans[b.first + i];
        same = x->block == y->block && x->start == y->start && x->stop == y->stop;
    }
    return same;
}

static bool link_fused(const rd_program *program, rd_step *receive)
{
    const rd_step *user = &program->steps[receive->fused];
    rd_range data = receive->operands[RD_TARGET];
    bool follows = false;
    for (int32_t i = 0; i < receive->successors.count; i++)
        follows |= program->successors[receive->successors.first + i] == receive->fused;
    receive->incoming = same_spans(program, data, user->operands[RD_LEFT]) ? RD_LEFT : RD_RIGHT;
    return follows && (user->kind == RD_COPY || user->kind == RD_REDUCE) &&
           same_spans(program, data, user->operands[receive->incoming]);
}

static bool publications_are_sound(const rd_program *program)
{
    for (const rd_step *first = program->steps; first < program->steps + program->step_count;
         first++)
        for (const rd_step *send = first + 1; send < first + first->readers; send++)
            if (send->kind != RD_SEND || send->readers || send->ordinal != first->ordinal ||
                !same_spans(program, send->operands[RD_LEFT], first->operands[RD_LEFT]))
                return false;
    return true;
}

static int by_address(const void *a, const void *b)
{
    uint32_t x = ((const rd_receive *)a)->address, y = ((const rd_receive *)b)->address;
    return (x > y) - (x < y);
}

static enum rd_status index_receives(rd_program *program)
{
    rd_receive *receives = program->receives;
    qsort(receives, (size_t)program->receive_count, sizeof *receives, by_address);
    for (int32_t i = 0; i < program->receive_count; i++) {
        rd_step *step = &program->steps[receives[i].step];
        if ((i > 0 && receives[i].address == receives[i - 1].address) ||
            (step->fused >= 0 && !link_fused(program, step)))
            return RD_BAD_STEP;
    }
    return RD_OK;
}

enum rd_status rd_program_load(rd_program *program, const int64_t *words, size_t count)
{
    memset(program, 0, sizeof *program);
    if (count < HEADER_WORDS || !below(words[0], RD_MAX_RANKS + 1))
        return RD_BAD_TABLES;
    for (int i = 1; i < HEADER_WORDS; i++)
        if (!below(words[i], MAX_ROWS))
            return RD_BAD_TABLES;
    size_t scratch = (size_t)words[4], spans = (size_t)words[5];
    size_t steps = (size_t)words[6], edges = (size_t)words[7];
    size_t spans_at = HEADER_WORDS + scratch * SCRATCH_WORDS;
    size_t steps_at = spans_at + spans * SPAN_WORDS, edges_at = steps_at + steps * STEP_WORDS;
    if (edges_at + edges * EDGE_WORDS != count || (size_t)words[3] > scratch)
        return RD_BAD_TABLES;

    *program = (rd_program){
        .ranks = (int32_t)words[0],
        .inputs = (int32_t)words[1],
        .outputs = (int32_t)words[2],
        .slots = (int32_t)words[3],
        .writes = words[1] && words[2],
        .scratch_count = (int32_t)scratch,
        .span_count = (int32_t)spans,
        .step_count = (int32_t)steps,
        .scratch = calloc(scratch + 1, sizeof(rd_scratch)),
        .spans = calloc(spans + 1, sizeof(rd_span)),
        .steps = calloc(steps + 1, sizeof(rd_step)),
        .successors = calloc(edges + 1, sizeof(int32_t)),
        .receives = calloc(steps + 1, sizeof(rd_receive)),
    };
    if (!program->scratch || !program->spans || !program->steps || !program->successors ||
        !program->receives)
        return RD_NO_MEMORY;

    enum rd_status status = load_scratch(program, words + HEADER_WORDS);
    status = status ? status : load_spans(program, words + spans_at);
    status = status ? status : load_steps(program, words + steps_at);
    status = status ? status : load_edges(program, words + edges_at, (int64_t)edges);
    status = status ? status : index_receives(program);
    return status || publications_are_sound(program) ? status : RD_BAD_STEP;
}

static bool add_carrier(rd_program *program, rd_step *step)
{
    rd_range left = step->operands[RD_LEFT], target = step->operands[RD_TARGET];
    for (int32_t i = left.first; i < target.first + target.count; i++) {
        if (!below(program->spans[i].stop, MAX_ROWS))
            return false;
        if (program->spans[i].stop > program->envelopes)
            program->envelopes = (int32_t)program->spans[i].stop;
    }
    step->carries = true;
    if (step->kind == RD_COPY)
        return left.count == 1 && target.count == 1 &&
               rd_width(program, left) == rd_width(program, target);
    program->bundle_bytes += rd_bundle_room(rd_width(program, left) + rd_width(program, target));
    return step->kind == RD_FENCE || (step->kind != RD_REDUCE && left.count + target.count &&
                                      step->fused < 0 && !step->readers);
}

enum rd_status rd_program_bundle(rd_program *program, int32_t first)
{
    if (first < 1 || first >= program->step_count || program->inputs != program->ranks ||
        program->steps[program->step_count - 1].kind != RD_FENCE)
        return RD_BAD_TABLES;
    program->envelopes = 2 * program->ranks;
    for (int32_t i = 0; i < first; i++)
        program->bundle_bytes += program->steps[i].kind == RD_SEND ? RD_LONGEST_BUNDLED : 0;
    for (int32_t i = first; i < program->step_count; i++)
        if (!add_carrier(program, &program->steps[i]))
            return RD_BAD_STEP;
    return RD_OK;
}

void rd_program_free(rd_program *program)
{
    free(program->scratch);
    free(program->spans);
    free(program->steps);
    free(program->successors);
    free(program->receives);
}

int32_t rd_program_receiver(const rd_program *program, uint32_t address)
{
    int32_t low = 0, high = program->receive_count;
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        if (program->receives[middle].address == address)
            return program->receives[middle].step;
        if (program->receives[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}
