/* Tell whether two pieces of memory are the same, or have no byte in common. */
#include <stdlib.h>
#include <string.h>

#include "layout.h"

/* What a piece touches along the axes whose strides are no multiple of `period`; 0 takes all. */
static rd_reach reach_within(const rd_piece *piece, int64_t period)
{
    const rd_layout *layout = piece->layout;
    intptr_t address = (intptr_t)piece->address;
    if (!layout || layout == &rd_packed_layout)
        return (rd_reach){address, address + (intptr_t)piece->bytes};
    rd_reach reach = {address + layout->low, address + layout->high};
    for (int32_t index = 0; index < layout->depth; index++) {
        rd_axis axis = layout->axes[index];
        int64_t last = index ? axis.count - 1 : (int64_t)((piece->bytes - 1) / layout->size);
        if (last && (!period || axis.stride % period))
            *(axis.stride < 0 ? &reach.low : &reach.high) += last * axis.stride;
    }
    return reach;
}

rd_reach rd_reach_of_layout(const rd_piece *piece) { return reach_within(piece, 0); }

bool rd_same_piece(const rd_piece *a, const rd_piece *b)
{
    if (a->bytes != b->bytes || !a->bytes)
        return a->bytes == b->bytes;
    const rd_layout *x = a->layout, *y = b->layout;
    return a->address == b->address &&
           (x == y || (x && y && x->depth == y->depth && x->run_count == y->run_count &&
                       !memcmp(x->axes, y->axes, (size_t)x->depth * sizeof *x->axes) &&
                       !memcmp(x->runs, y->runs, x->run_count * sizeof *x->runs)));
}

/* Seen modulo the stride of a row, two columns are two short stretches that don't meet. */
static bool apart_by_a_stride(const rd_piece *a, const rd_piece *b)
{
    for (int32_t index = 0; a->layout && index < a->layout->depth; index++) {
        int64_t period = llabs(a->layout->axes[index].stride);
        if (!period)
            continue;
        rd_reach x = reach_within(a, period), y = reach_within(b, period);
        int64_t start = (y.low - x.low) % period;
        start += start < 0 ? period : 0;
        if (start >= x.high - x.low && start + (y.high - y.low) <= period)
            return true;
    }
    return false;
}

bool rd_pieces_apart(const rd_piece *a, const rd_piece *b)
{
    if (!a->bytes || !b->bytes)
        return true;
    rd_reach x = rd_reach_of(a), y = rd_reach_of(b);
    return x.high <= y.low || y.high <= x.low || apart_by_a_stride(a, b) || apart_by_a_stride(b, a);
}
