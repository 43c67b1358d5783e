/* An output may overlap the input: in one of the collective's in-place forms, or else at the price
 * of a copy. */
#include "call.h"

typedef struct {
    const rd_piece *blocks;
    int32_t count;
    size_t bytes;
    rd_reach reach;
} side;

static side side_of(const rd_piece *blocks, int32_t count)
{
    side self = {blocks, count, 0, {INTPTR_MAX, INTPTR_MIN}};
    for (const rd_piece *block = blocks; block < blocks + count; block++) {
        if (!block->bytes)
            continue;
        rd_reach reach = rd_reach_of(block);
        self.bytes += block->bytes;
        self.reach.low = reach.low < self.reach.low ? reach.low : self.reach.low;
        self.reach.high = reach.high > self.reach.high ? reach.high : self.reach.high;
    }
    return self;
}

static bool is_apart_from(const rd_piece *block, const side *outputs)
{
    for (int32_t i = 0; i < outputs->count; i++)
        if (!rd_pieces_apart(block, &outputs->blocks[i]))
            return false;
    return true;
}

/* Input block i is output block i + shift, if there is such a one, and else apart from all that is
 * written. */
static bool has_form(const side *inputs, const side *outputs, int64_t shift, bool writes)
{
    for (int32_t i = 0; i < inputs->count; i++) {
        bool paired = i + shift >= 0 && i + shift < outputs->count;
        if (!(paired ? rd_same_piece(&inputs->blocks[i], &outputs->blocks[i + shift])
                     : !writes || is_apart_from(&inputs->blocks[i], outputs)))
            return false;
    }
    return true;
}

int find_overlap(const Recipe *recipe, const rd_piece *blocks, int *staged_side)
{
    side inputs = side_of(blocks, recipe->sides[0].block_count);
    side outputs = side_of(blocks + inputs.count, recipe->sides[1].block_count);
    *staged_side = STAGES_NEITHER;
    if (inputs.reach.high <= outputs.reach.low || outputs.reach.high <= inputs.reach.low)
        return 0;
    for (int form = 0; form < recipe->shift_count; form++)
        if (has_form(&inputs, &outputs, recipe->shifts[form], recipe->sides[1].writes))
            return form + 1;
    if (!has_form(&inputs, &outputs, outputs.count, true))
        *staged_side = outputs.bytes < inputs.bytes;
    return 0;
}

bool blocks_are_apart(const rd_piece *blocks, int32_t count)
{
    side earlier = side_of(blocks, 0);
    for (; earlier.count < count; earlier.count++) {
        const rd_piece *block = &blocks[earlier.count];
        if (!block->bytes)
            continue;
        rd_reach reach = rd_reach_of(block);
        if (reach.low < earlier.reach.high && !is_apart_from(block, &earlier))
            return false;
        earlier.reach.high = reach.high > earlier.reach.high ? reach.high : earlier.reach.high;
    }
    return true;
}

/* Points the blocks at a copy, which move_staged fills before each run or empties after it. */
bool stage(Request *request, rd_piece *blocks, int32_t count, bool is_output)
{
    size_t bytes = side_of(blocks, count).bytes,
           head = sizeof(staging) + sizeof *blocks * (size_t)count;
    staging *staged = request->staged = PyMem_RawMalloc(head + 64 + bytes);
    if (!staged)
        return false;
    char *next = (char *)staged + head;
    *staged = (staging){is_output, count, next += -(uintptr_t)next % 64};
    for (int32_t i = 0; i < count; next += blocks[i++].bytes) {
        staged->homes[i] = blocks[i];
        blocks[i] = rd_contiguous(next, blocks[i].bytes);
    }
    return true;
}

void move_staged(const staging *staged)
{
    char *next = staged->copy;
    for (const rd_piece *home = staged->homes; home < staged->homes + staged->count; home++) {
        if (staged->is_output)
            rd_unpack(home, 0, next, home->bytes);
        else
            rd_pack(home, 0, next, home->bytes);
        next += home->bytes;
    }
}
