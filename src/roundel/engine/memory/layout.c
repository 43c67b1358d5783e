/* Copy between a layout's scattered runs and packed memory, from any position on. */
#include "layout.h"

#include "kernels.h"
#include "lengths.h"

const rd_layout rd_packed_layout = {
    .size = 1 << 30,
    .pattern = 1 << 30,
    .high = 1 << 30,
    .depth = 1,
    .run_count = 1,
    .axes = (rd_axis[]){{INT64_MAX, 1 << 30}},
    .runs = (rd_run[]){{0, 1 << 30, 0}},
};

bool rd_layout_measure(rd_layout *layout)
{
    layout->pattern = 0;
    layout->low = layout->high = layout->run_count ? layout->runs->offset : 0;
    for (rd_run *run = layout->runs; run < layout->runs + layout->run_count; run++) {
        int64_t end;
        run->position = layout->pattern;
        if (!run->bytes || __builtin_add_overflow(run->offset, run->bytes, &end) ||
            __builtin_add_overflow(layout->pattern, run->bytes, &layout->pattern))
            return false;
        layout->low = run->offset < layout->low ? run->offset : layout->low;
        layout->high = end > layout->high ? end : layout->high;
    }
    layout->axes->count = INT64_MAX;
    layout->size = layout->pattern;
    for (const rd_axis *axis = layout->axes + 1; axis < layout->axes + layout->depth; axis++)
        if (axis->count < 1 || __builtin_mul_overflow(layout->size, axis->count, &layout->size))
            return false;
    return layout->size <= PTRDIFF_MAX;
}

/* A place in a layout: a turn of the axes, and some bytes into the runs. */
typedef struct {
    const rd_layout *layout;
    uintptr_t origin; /* of the runs in this turn */
    size_t within;
    int64_t index[RD_MAX_AXES];
} walk;

static void seek(walk *at, const rd_piece *piece, size_t position)
{
    const rd_layout *layout = at->layout = piece->layout;
    position += piece->skipped;
    size_t turn = position ? position / layout->pattern : 0;
    at->within = position - turn * layout->pattern;
    at->origin = (uintptr_t)piece->address;
    for (int32_t axis = layout->depth; axis--;) {
        size_t count = (size_t)layout->axes[axis].count, outer = turn < count ? 0 : turn / count;
        at->index[axis] = (int64_t)(turn - outer * count);
        at->origin += (uintptr_t)at->index[axis] * (uintptr_t)layout->axes[axis].stride;
        turn = outer;
    }
}

/* Goes on by some turns of the innermost axis, at most to its end. */
static inline void advance(walk *at, size_t turns)
{
    for (int32_t axis = at->layout->depth - 1;; axis--, turns = 1) {
        rd_axis along = at->layout->axes[axis];
        at->origin += turns * (uintptr_t)along.stride;
        if ((at->index[axis] += (int64_t)turns) < along.count)
            return;
        at->origin -= (uintptr_t)along.count * (uintptr_t)along.stride;
        at->index[axis] = 0;
    }
}

static const rd_run *run_at(const walk *at)
{
    const rd_run *runs = at->layout->runs;
    size_t low = 0, high = at->within ? at->layout->run_count : 1;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(runs[middle].position <= at->within ? &low : &high) = middle;
    }
    return runs + low;
}

INLINED void copy(bool unpacks, uintptr_t address, char *packed, size_t bytes)
{
    if (unpacks)
        rd_copy((char *)address, packed, bytes);
    else
        rd_copy(packed, (char *)address, bytes);
}

INLINED void copy_strided(bool unpacks, uintptr_t address, int64_t stride, char *packed,
                          size_t turns, size_t bytes)
{
    for (; turns--; address += (uintptr_t)stride, packed += bytes)
        copy(unpacks, address, packed, bytes);
}

/* Whole turns of the innermost axis over a single run, as in a column or a face. */
INLINED size_t move_turns(walk *at, bool unpacks, char *packed, size_t count)
{
    const rd_layout *layout = at->layout;
    size_t bytes = layout->pattern, left = count / bytes;
    int32_t last = layout->depth - 1;
    rd_axis inner = layout->axes[last];
    count = left * bytes;
    for (size_t turns; left; left -= turns, packed += turns * bytes) {
        turns = rd_min(left, (size_t)(inner.count - at->index[last]));
        uintptr_t address = at->origin + (uintptr_t)layout->low;
#define STRIDED(length) copy_strided(unpacks, address, inner.stride, packed, turns, length)
        BY_LENGTH(bytes, STRIDED)
        advance(at, turns);
    }
    return count;
}

/* What is left of the runs in this turn, as far as `count` goes. */
INLINED size_t move_runs(walk *at, bool unpacks, char *packed, size_t count)
{
    const rd_run *run = run_at(at);
    size_t inside = at->within - run->position;
    count = rd_min(count, at->layout->pattern - at->within);
    for (size_t left = count, bytes; left; left -= bytes, packed += bytes, run++, inside = 0) {
        bytes = rd_min(run->bytes - inside, left);
        uintptr_t address = at->origin + (uintptr_t)run->offset + inside;
#define ONCE(length) copy(unpacks, address, packed, length)
        BY_LENGTH(bytes, ONCE)
    }
    at->within = 0;
    advance(at, 1);
    return count;
}

INLINED void move(const rd_piece *piece, size_t position, bool unpacks, char *packed, size_t count)
{
    if (!count)
        return;
    if (!piece->layout) {
        copy(unpacks, (uintptr_t)piece->address + position, packed, count);
        return;
    }
    walk at;
    seek(&at, piece, position);
    for (size_t moved; count; count -= moved, packed += moved) {
        bool whole = at.layout->run_count == 1 && !at.within && count >= at.layout->pattern;
        moved = whole ? move_turns(&at, unpacks, packed, count)
                      : move_runs(&at, unpacks, packed, count);
    }
}

void rd_pack(const rd_piece *piece, size_t at, char *packed, size_t count)
{
    move(piece, at, false, packed, count);
}

void rd_unpack(const rd_piece *piece, size_t at, const char *packed, size_t count)
{
    move(piece, at, true, (char *)packed, count);
}

char *rd_locate(const rd_piece *piece, size_t position, size_t *together)
{
    walk at;
    seek(&at, piece, position);
    const rd_run *run = run_at(&at);
    size_t inside = at.within - run->position;
    *together = run->bytes - inside;
    return (char *)(at.origin + (uintptr_t)run->offset + inside);
}
