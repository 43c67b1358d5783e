/* Copy and reduce operands that have a layout. */
#include "cursor.h"

enum {
    LEFT,
    RIGHT,
    TARGET,
    TILE = 4 << 10, /* bytes of an operand that pass through the stack at a time */
    LONG_RUN = 128, /* from here on, finding each run costs less than a second copy */
    PAGES = 8 << 10,
};

static bool has_runs_of(const rd_layout *layout, size_t bytes)
{
    return !layout || layout->pattern >= bytes * layout->run_count;
}

bool rd_cursor_has_pages(rd_cursor *cursor, size_t count)
{
    return rd_cursor_span(cursor, count) == count && has_runs_of(cursor->piece->layout, PAGES);
}

void rd_cursor_exchange(rd_cursor *into, char *buffer, rd_cursor *from, size_t count,
                        bool past_cache)
{
    for (size_t bytes, room; count; count -= bytes, buffer += bytes) {
        char *target = rd_locate(into->piece, into->offset, &room);
        const char *source = rd_locate(from->piece, from->offset, &bytes);
        rd_exchange(target, buffer, source, bytes = rd_min(count, rd_min(room, bytes)), past_cache);
        into->offset += bytes;
        from->offset += bytes;
    }
}

static bool have_equal_runs(const rd_layout *a, const rd_layout *b)
{
    return a && b && a->run_count == 1 && b->run_count == 1 && a->pattern == b->pattern;
}

static void copy(rd_cursor *from, rd_cursor *into, size_t count, bool past_cache)
{
    const rd_layout *read = from->piece->layout, *written = into->piece->layout;
    if ((has_runs_of(read, LONG_RUN) && has_runs_of(written, LONG_RUN)) ||
        have_equal_runs(read, written)) {
        rd_copy_between(into->piece, into->offset, from->piece, from->offset, count, past_cache);
        from->offset += count;
        into->offset += count;
    } else if (!read) {
        rd_cursor_scatter(into, rd_cursor_take(from, count), count);
    } else if (!written) {
        rd_cursor_gather(from, rd_cursor_take(into, count), count);
    } else {
        _Alignas(64) char tile[TILE];
        for (size_t bytes; count; count -= bytes) {
            rd_cursor_gather(from, tile, bytes = rd_min(TILE, count));
            rd_cursor_scatter(into, tile, bytes);
        }
    }
}

/* A compiled loop takes aligned items, which a tile's are. */
static void reduce(const rd_reducer *reducer, rd_cursor *const operands[3], size_t count)
{
    _Alignas(64) char tiles[3][TILE];
    size_t most = TILE - TILE % (size_t)reducer->item_bytes;
    for (size_t bytes; count; count -= bytes) {
        bytes = rd_min(most, count);
        char *addresses[3];
        for (int which = LEFT; which <= TARGET; which++) {
            bool tiled = operands[which]->piece->layout;
            addresses[which] = tiled ? tiles[which] : rd_cursor_take(operands[which], bytes);
            if (tiled && which != TARGET)
                rd_cursor_gather(operands[which], tiles[which], bytes);
        }
        rd_reduce(reducer, addresses, bytes);
        if (addresses[TARGET] == tiles[TARGET])
            rd_cursor_scatter(operands[TARGET], tiles[TARGET], bytes);
    }
}

void rd_apply_by_layout(const rd_reducer *reducer, rd_cursor *const operands[3], size_t count,
                        size_t total)
{
    if (reducer)
        reduce(reducer, operands, count);
    else
        copy(operands[LEFT], operands[TARGET], count, rd_exceeds_cache(total));
}
