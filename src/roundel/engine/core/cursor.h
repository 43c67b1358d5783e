/* Walk an operand, which is a row of pieces of memory. Callers know how many bytes are left. */
#ifndef RD_CURSOR_H
#define RD_CURSOR_H

#include "engine.h"

static inline size_t rd_min(size_t a, size_t b) { return a < b ? a : b; }

/* How many of the next `most` bytes lie together. `most` is above zero. */
static inline size_t rd_cursor_run(rd_cursor *cursor, size_t most)
{
    while (cursor->offset == cursor->piece->bytes)
        *cursor = (rd_cursor){cursor->piece + 1, 0};
    return rd_min(most, cursor->piece->bytes - cursor->offset);
}

/* Steps over `count` bytes that lie together, and returns their address. */
static inline char *rd_cursor_take(rd_cursor *cursor, size_t count)
{
    char *address = cursor->piece->address + cursor->offset;
    cursor->offset += count;
    return address;
}

static inline void rd_cursor_gather(rd_cursor *cursor, char *into, size_t count)
{
    for (size_t run; count; into += run, count -= run) {
        run = rd_cursor_run(cursor, count);
        rd_copy(into, rd_cursor_take(cursor, run), run);
    }
}

/* The next stretch of a copy or reduce that lies together in all its operands, at most `most`
 * bytes. An operand whose entry in `places` is set on entry comes from there instead. */
static inline size_t rd_next_stretch(rd_task *task, size_t most, char *places[RD_OPERANDS])
{
    bool own[RD_OPERANDS];
    for (int which = 0; which < RD_OPERANDS; which++) {
        own[which] = !places[which] && task->step->operands[which].count;
        if (own[which])
            most = rd_cursor_run(&task->cursors[which], most);
    }
    for (int which = 0; which < RD_OPERANDS; which++)
        if (own[which])
            places[which] = rd_cursor_take(&task->cursors[which], most);
    return most;
}

/* Carries out the next `count` bytes of a copy, a reduce or a receive. If there are `incoming`
 * bytes, they stand in for the operand `which`. */
static inline void rd_task_apply(rd_task *task, size_t count, const char *incoming, int which)
{
    for (size_t done = 0, run; done < count; done += run) {
        char *places[RD_OPERANDS] = {0};
        if (incoming)
            places[which] = (char *)incoming + done;
        run = rd_next_stretch(task, count - done, places);
        if (task->step->kind == RD_REDUCE)
            rd_reduce(&task->op->reducer, places, run);
        else
            rd_copy_out(places[RD_TARGET], places[RD_LEFT], run, task->op->bytes);
    }
}

#endif
