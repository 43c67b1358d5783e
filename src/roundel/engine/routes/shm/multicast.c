/* Write a message that goes to several peers once, where all of them can read it. Crowded
 * ranks may do the same for a single peer, which spares it the system calls.
 *
 * A rank's multicast buffer fills from the front, and is empty again once no running operation has
 * anything in it and no peer reads it. A message that finds no room travels as any other. */
#include "route.h"

enum {
    FEWEST_READERS = 3,
    LONGEST_IN_BACKGROUND = 256 << 10, /* the copy is made at once, and so delays the start */
};

/* A staged send waits for its reader. One that could be eager is staged only if the operation has
 * to wait for as many peers anyway, which spares the root of a bcast. */
static bool is_worth_it(const rd_task *task)
{
    const rd_op *op = task->op;
    if (!op->program || (op->flags & RD_BACKGROUND && task->length > LONGEST_IN_BACKGROUND))
        return false;
    return task->length > task->link->route->max_payload ||
           op->program->receive_count >= FEWEST_READERS;
}

/* Sends that are ready together wait for no write, so the same memory means the same bytes. */
static rd_task *next_twin(const rd_task *task, const char *source)
{
    if (task->node.next == &task->link->engine->ready.sends)
        return NULL;
    rd_task *next = RD_OWNER(task->node.next, rd_task, node);
    bool same = next->op == task->op && next->link->route == task->link->route &&
                next->length == task->length && rd_shm_source(next) == source;
    return same ? next : NULL;
}

static bool has_enough_readers(const rd_task *task, const char *source)
{
    for (int readers = 1; task && readers < FEWEST_READERS; readers++)
        task = next_twin(task, source);
    return task;
}

/* Half of an operation's bytes are its output. The rest would have to fit. */
static bool suits_one_reader(const rd_task *task)
{
    const rd_link *link = task->link;
    return task->length > link->route->max_payload && link->rank != link->engine->rank &&
           task->op->bytes <= 2 * rd_shm_of(link)->layout.multicast_bytes &&
           rd_shm_prefers_staging(task);
}

/* Room for `bytes`, or NULL. */
static char *make_room(rd_shm *shm, size_t bytes)
{
    uint64_t offset = rd_multicast_offset(shm, shm->local_rank);
    bool in_use = shm->multicast.users || rd_shm_multicast_is_lent(shm);
    size_t start = in_use ? shm->multicast.used : 0, end = start + rd_lines(bytes);
    char *buffer =
        rd_shm_view(shm, &shm->self->multicast, offset, shm->layout.multicast_bytes, end);
    if (!buffer)
        return NULL;
    if (end > shm->multicast.backed) {
        if (!rd_commit(shm->fd, offset, end))
            return NULL;
        shm->multicast.backed = end;
    }
    shm->multicast.used = end;
    return buffer + start;
}

void rd_shm_stage(rd_task *task)
{
    rd_shm *shm = rd_shm_of(task->link);
    const char *source = is_worth_it(task) ? rd_shm_source(task) : NULL;
    if (!source || rd_in_own_heap(shm, source) ||
        !(has_enough_readers(task, source) || suits_one_reader(task)))
        return;
    char *room = make_room(shm, task->length);
    if (!room)
        return;
    uint64_t offset = (uint64_t)(room - shm->self->multicast.address);
    rd_copy_to_peer(room, source, task->length);
    task->link->engine->counts.copied += task->length;
    rd_pull_state *state = &task->op->pull;
    shm->multicast.users += !state->staged;
    state->staged = true;
    state->route = &shm->route;
    for (rd_task *twin = task; twin; twin = next_twin(twin, source))
        twin->key = RD_MAPPED | RD_MULTICAST | offset;
}
