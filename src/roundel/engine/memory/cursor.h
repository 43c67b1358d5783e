/* Walk an operand, which is a row of pieces of memory. Callers know how many bytes are left. */
#ifndef RD_CURSOR_H
#define RD_CURSOR_H

#include "kernels.h"
#include "layout.h"

typedef struct {
    const rd_piece *piece;
    size_t offset;
} rd_cursor;

/* How many of the next `most` bytes lie in one piece. `most` is above zero. */
static inline size_t rd_cursor_span(rd_cursor *cursor, size_t most)
{
    while (cursor->offset == cursor->piece->bytes)
        *cursor = (rd_cursor){cursor->piece + 1, 0};
    return rd_min(most, cursor->piece->bytes - cursor->offset);
}

/* How many of them rd_cursor_take can give, which is none if they have a layout. */
static inline size_t rd_cursor_run(rd_cursor *cursor, size_t most)
{
    size_t span = rd_cursor_span(cursor, most);
    return cursor->piece->layout ? 0 : span;
}

/* Steps over `count` bytes that lie together, and returns their address. */
static inline char *rd_cursor_take(rd_cursor *cursor, size_t count)
{
    char *address = cursor->piece->address + cursor->offset;
    cursor->offset += count;
    return address;
}

static inline void rd_cursor_skip(rd_cursor *cursor, size_t count)
{
    for (size_t span; count; count -= span) {
        span = rd_cursor_span(cursor, count);
        cursor->offset += span;
    }
}

static inline void rd_cursor_gather(rd_cursor *cursor, char *into, size_t count)
{
    for (size_t span; count; into += span, count -= span, cursor->offset += span) {
        span = rd_cursor_span(cursor, count);
        if (cursor->piece->layout)
            rd_pack(cursor->piece, cursor->offset, into, span);
        else
            rd_copy(into, cursor->piece->address + cursor->offset, span);
    }
}

static inline void rd_cursor_scatter(rd_cursor *cursor, const char *from, size_t count)
{
    for (size_t span; count; from += span, count -= span, cursor->offset += span) {
        span = rd_cursor_span(cursor, count);
        rd_unpack(cursor->piece, cursor->offset, from, span);
    }
}

/* ---- cursor.c */

/* Whether the next `count` bytes lie in one piece, and there in runs of some pages each. */
bool rd_cursor_has_pages(rd_cursor *cursor, size_t count);
/* rd_exchange for two cursors of which that holds. */
void rd_cursor_exchange(rd_cursor *into, char *buffer, rd_cursor *from, size_t count,
                        bool past_cache);

/* A copy, or with a `reducer` a reduce, of `count` bytes that lie in one piece in each operand.
 * Some of those pieces have a layout. `operands` are the left, the right and the target, and
 * `total` is as in rd_copy_out. */
void rd_apply_by_layout(const rd_reducer *reducer, rd_cursor *const operands[3], size_t count,
                        size_t total);

#endif
