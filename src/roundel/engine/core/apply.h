/* Carry out the bytes of a step. */
#ifndef RD_APPLY_H
#define RD_APPLY_H

#include "engine.h"

/* Carries out the next `count` bytes of a copy, a reduce or a receive. If there are `incoming`
 * bytes, they stand in for the operand `which`. */
static inline void rd_task_apply(rd_task *task, size_t count, const char *incoming, int which)
{
    const rd_reducer *reducer = task->step->kind == RD_REDUCE ? &task->op->reducer : NULL;
    rd_piece arrived = rd_contiguous((char *)incoming, count);
    rd_cursor stand_in = {&arrived, 0};
    rd_cursor *left = &task->cursors[RD_LEFT], *right = &task->cursors[RD_RIGHT];
    rd_cursor *target = &task->cursors[RD_TARGET];
    if (incoming)
        *(which == RD_LEFT ? &left : &right) = &stand_in;
    for (size_t span; count; count -= span) {
        span = rd_cursor_span(target, rd_cursor_span(left, count));
        span = reducer ? rd_cursor_span(right, span) : span;
        if (left->piece->layout || target->piece->layout || (reducer && right->piece->layout)) {
            rd_apply_by_layout(reducer, (rd_cursor *[]){left, right, target}, span,
                               task->op->bytes);
            continue;
        }
        char *from = rd_cursor_take(left, span), *into = rd_cursor_take(target, span);
        if (reducer)
            rd_reduce(reducer, (char *[]){from, rd_cursor_take(right, span), into}, span);
        else if (into != from)
            rd_copy_out(into, from, span, task->op->bytes);
    }
}

#endif
