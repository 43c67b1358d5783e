/* Write a message that goes to several peers once, where all of them can read it.
 *
 * Each rank has a shelf in the segment. It fills from the front, and is empty again once no running
 * operation has anything on it. A message that finds no room travels as any other. */
#include "engine.h"

enum {
    FEWEST_READERS = 3,
    LONGEST_IN_BACKGROUND = 256 << 10, /* the copy is made at once, and so delays the start */
};

/* A send from the shelf waits for its reader. One that would not wait otherwise goes there only if
 * the operation has to wait for as many peers anyway, which spares the root of a bcast. */
static bool is_worth_it(const rd_task *task)
{
    const rd_op *op = task->op;
    if (!op->program || (op->flags & RD_BACKGROUND && task->length > LONGEST_IN_BACKGROUND))
        return false;
    return task->length > task->link->cell || op->program->receive_count >= FEWEST_READERS;
}

/* The message's address, if it lies in one piece and its reader is on this machine. */
static const char *source_of(const rd_task *task)
{
    rd_cursor cursor = task->cursors[RD_LEFT];
    bool whole = rd_cursor_run(&cursor, task->length) == task->length;
    return whole && task->link->place >= 0 ? cursor.piece->address : NULL;
}

/* Sends that are ready together wait for no write, so the same memory means the same bytes. */
static rd_task *next_twin(const rd_task *task, const char *source)
{
    if (task->node.next == &task->link->engine->sends)
        return NULL;
    rd_task *next = RD_OWNER(task->node.next, rd_task, node);
    bool same = next->op == task->op && next->length == task->length && source_of(next) == source;
    return same ? next : NULL;
}

/* The offset in the segment of room for `bytes`, or 0. */
static uint64_t make_room(rd_engine *engine, size_t bytes)
{
    const rd_segment_layout *layout = &engine->layout;
    uint64_t shelf = layout->shelves + layout->shelf_bytes * engine->links[engine->rank].place;
    size_t start = engine->shelf_users ? engine->shelf_used : 0, end = start + rd_lines(bytes);
    if (end > layout->shelf_bytes)
        return 0;
    if (end > engine->shelf_backed) {
        if (!rd_commit(engine->fd, shelf, end))
            return 0;
        engine->shelf_backed = end;
    }
    engine->shelf_used = end;
    return shelf + start;
}

void rd_shelve(rd_task *task)
{
    rd_engine *engine = task->link->engine;
    const char *source = is_worth_it(task) ? source_of(task) : NULL;
    if (!source || rd_place_of(task) & RD_SHARED)
        return;
    const rd_task *last = task;
    for (int readers = 1; readers < FEWEST_READERS; readers++)
        if (!(last = next_twin(last, source)))
            return;
    uint64_t offset = make_room(engine, task->length);
    if (!offset)
        return;
    rd_copy_to_peer(engine->segment + offset, source, task->length);
    engine->shelf_users += !task->op->uses_shelf;
    task->op->uses_shelf = true;
    for (rd_task *twin = task; twin; twin = next_twin(twin, source))
        twin->place = RD_ON_SHELF | offset;
}
