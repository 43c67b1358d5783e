/* Receive a long message by reading the sender's memory: through the kernel, or directly if it
 * lies on the sender's shelf or in its heap, the part of the segment that holds its shared arrays.
 */
#include <sched.h>

#include "engine.h"

enum {
    SLICE = 1 << 20,
    PATIENCE = 200 * 1000 * 1000, /* nanoseconds for a peer to end one read */
};

uint64_t rd_place_of(const rd_task *task)
{
    if (!task->length || task->link->place < 0)
        return 0;
    if (task->place)
        return task->place;
    rd_cursor cursor = task->cursors[RD_LEFT];
    if (rd_cursor_run(&cursor, task->length) < task->length)
        return 0;
    const rd_engine *engine = task->link->engine;
    uintptr_t address = (uintptr_t)cursor.piece->address,
              offset = address - (uintptr_t)engine->heap;
    return engine->heap && offset < engine->layout.heap_bytes ? RD_IN_HEAP | offset : address;
}

/* The message as this process can address it, or NULL if it can't. */
static const char *within_reach(const rd_task *task)
{
    rd_link *link = task->link;
    const rd_engine *engine = link->engine;
    if (task->place & RD_ON_SHELF)
        return engine->segment + (task->place & ~RD_ON_SHELF);
    if (!(task->place & RD_IN_HEAP))
        return link->rank == engine->rank ? (const char *)(uintptr_t)task->place : NULL;
    if (!link->heap)
        link->heap = rd_map(engine->fd, rd_heap_offset(engine, link->rank),
                            engine->layout.heap_bytes, false, false);
    return link->heap ? link->heap + (task->place & ~RD_IN_HEAP) : NULL;
}

bool rd_can_read(rd_link *link)
{
    if (link->can_pull && !link->process.id) {
        link->process = (rd_process){rd_claimant(link->engine->fd, link->place),
                                     link->beacon->cookie, link->beacon->cookie_place};
        link->can_pull = link->process.id > 0 && rd_read_process(&link->process, NULL, 0, 0);
    }
    return link->can_pull;
}

bool rd_choose_pull(rd_task *task)
{
    if (!task->place)
        return false;
    rd_link *link = task->link;
    if (task->place & RD_ON_SHELF || link->rank == link->engine->rank)
        return within_reach(task);
    bool in_heap = task->place & RD_IN_HEAP;
    return (in_heap ? within_reach(task) != NULL : rd_can_read(link)) &&
           rd_prefers_pull(task->op, in_heap);
}

static bool read_slice(rd_task *task)
{
    rd_link *link = task->link;
    size_t count = rd_min(SLICE, task->length - task->done);
    const char *near = within_reach(task);
    if (near) {
        rd_deliver(task, near + task->done, count);
        return true;
    }
    uint64_t place = task->place + task->done;
    rd_task *user = task->fused ? task->fused : task;
    if (user->step->kind == RD_REDUCE || !rd_cursor_run(&user->cursors[RD_TARGET], count)) {
        count = rd_min(count, RD_BOUNCE);
        link->can_pull = rd_read_process(&link->process, link->engine->bounce, place, count);
        if (link->can_pull)
            rd_deliver(task, link->engine->bounce, count);
    } else {
        rd_cursor *target = &user->cursors[RD_TARGET];
        count = rd_cursor_run(target, count);
        link->can_pull = rd_read_process(&link->process, rd_cursor_take(target, 0), place, count);
        if (link->can_pull) {
            rd_cursor_take(target, count);
            task->done += count;
        }
    }
    return link->can_pull;
}

/* The reader sets `reading` and then looks at `withdrawn`. The sender does the reverse. All four
 * accesses are sequentially consistent, so one of the two sees the other. */
void rd_pull(rd_task *task)
{
    rd_link *link = task->link;
    if (!task->done)
        rd_fuse_if_possible(task);
    uint32_t deserted = atomic_load(&link->theirs->deserted);
    atomic_store(&link->ours->reading, 1);
    bool offered = (int32_t)(task->id - atomic_load(&link->theirs->withdrawn)) >= 0;
    bool read = offered && read_slice(task);
    atomic_store(&link->ours->reading, 0);
    if (read && deserted != atomic_load(&link->theirs->deserted)) {
        rd_fault fault = rd_fault_of(RD_GAVE_UP, link->rank);
        rd_op_fail(task->op, &fault);
    } else if (!read) {
        rd_answer(task, RD_ASKING);
    } else if (task->done == task->length) {
        rd_answer(task, RD_ANSWERING);
    }
}

/* Ends the peer's right to read what we have announced. It asks for the rest in packets.
 * A peer that was stopped in mid-read can't be waited for, so it is told to distrust that read. */
void rd_withdraw(rd_link *link)
{
    if (link->place < 0 || atomic_exchange(&link->ours->withdrawn, link->next_id) == link->next_id)
        return;
    int64_t deadline = rd_now() + PATIENCE;
    while (atomic_load(&link->theirs->reading) && link->life == RD_ALIVE) {
        if (rd_now() > deadline) {
            atomic_fetch_add(&link->ours->deserted, 1);
            return;
        }
        sched_yield();
    }
}
