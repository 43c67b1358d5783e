/* Copy between a layout's scattered runs and packed memory, from any position on. */
#include "layout.h"

#include "strided.h"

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
        rd_strided runs = {at->origin + (uintptr_t)layout->low, inner.stride};
        rd_strided dense = {(uintptr_t)packed, (int64_t)bytes};
        rd_copy_runs(unpacks ? runs : dense, unpacks ? dense : runs, turns, bytes, false);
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

/* ---- From one piece to another */

/* What lies ahead of a walk: the rest of its run, and how many turns more are like it. */
typedef struct {
    rd_strided next;
    size_t bytes, turns;
} stretch;

static stretch stretch_at(const walk *at)
{
    const rd_layout *layout = at->layout;
    if (!layout)
        return (stretch){{at->origin, 0}, SIZE_MAX, 1};
    const rd_run *run = run_at(at);
    size_t inside = at->within - run->position;
    int32_t last = layout->depth - 1;
    rd_axis inner = layout->axes[last];
    size_t turns =
        at->within || layout->run_count > 1 ? 1 : (size_t)(inner.count - at->index[last]);
    return (stretch){
        {at->origin + (uintptr_t)run->offset + inside, inner.stride}, run->bytes - inside, turns};
}

/* A longer run is taken as several of this length. */
static stretch in_runs_of(stretch whole, size_t bytes)
{
    return whole.bytes == bytes
               ? whole
               : (stretch){{whole.next.address, (int64_t)bytes}, bytes, whole.bytes / bytes};
}

/* Goes on by some runs of the stretch that lies ahead. */
static void pass(walk *at, size_t turns, size_t bytes)
{
    if (!at->layout) {
        at->origin += turns * bytes;
    } else if (bytes == at->layout->pattern) {
        advance(at, turns);
    } else if ((at->within += turns * bytes) == at->layout->pattern) {
        at->within = 0;
        advance(at, 1);
    }
}

static void begin(walk *at, const rd_piece *piece, size_t position)
{
    at->layout = NULL;
    at->origin = (uintptr_t)piece->address + position;
    if (piece->layout)
        seek(at, piece, position);
}

void rd_copy_between(const rd_piece *into, size_t into_at, const rd_piece *from, size_t from_at,
                     size_t count, bool past_cache)
{
    walk target, source;
    begin(&target, into, into_at);
    begin(&source, from, from_at);
    while (count) {
        stretch written = stretch_at(&target), read = stretch_at(&source);
        size_t bytes = rd_min(count, rd_min(written.bytes, read.bytes));
        written = in_runs_of(written, bytes);
        read = in_runs_of(read, bytes);
        size_t turns = rd_min(written.turns, read.turns);
        turns = turns * bytes > count ? count / bytes : turns;
        rd_copy_runs(written.next, read.next, turns, bytes, past_cache);
        pass(&target, turns, bytes);
        pass(&source, turns, bytes);
        count -= turns * bytes;
    }
    if (past_cache)
        rd_end_streaming();
}

char *rd_locate(const rd_piece *piece, size_t position, size_t *together)
{
    walk at;
    begin(&at, piece, position);
    stretch ahead = stretch_at(&at);
    *together = ahead.bytes;
    return (char *)ahead.next.address;
}
