/* Copy and reduce operands that have a layout. */
#include "cursor.h"

enum {
    LEFT,
    RIGHT,
    TARGET,
    TILE = 4 << 10,  /* bytes of an operand that pass through the stack at a time */
    LONG_RUN = 1024, /* from here on, finding each run costs less than a second copy */
};

static bool has_long_runs(const rd_layout *layout)
{
    return layout->pattern >= LONG_RUN * layout->run_count;
}

static void copy(rd_cursor *from, rd_cursor *into, size_t count)
{
    if (!from->piece->layout) {
        rd_cursor_scatter(into, rd_cursor_take(from, count), count);
        return;
    }
    if (!into->piece->layout) {
        rd_cursor_gather(from, rd_cursor_take(into, count), count);
        return;
    }
    _Alignas(64) char tile[TILE];
    for (size_t bytes; count; count -= bytes) {
        if (has_long_runs(from->piece->layout)) {
            const char *run = rd_locate(from->piece, from->offset, &bytes);
            rd_cursor_scatter(into, run, bytes = rd_min(bytes, count));
            from->offset += bytes;
        } else {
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

void rd_apply_by_layout(const rd_reducer *reducer, rd_cursor *const operands[3], size_t count)
{
    if (reducer)
        reduce(reducer, operands, count);
    else
        copy(operands[LEFT], operands[TARGET], count);
}
