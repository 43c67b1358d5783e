/* Receive a long message by reading the sender's memory: through the kernel, or directly if it
 * lies in the sender's heap or multicast buffer. */
#include <sched.h>

#include "route.h"

enum {
    SLICE = 1 << 20,
    READ_TIMEOUT = 200 * 1000 * 1000, /* nanoseconds for a peer to end one read */
};

/* ---- The sender */

const char *rd_shm_source(const rd_task *task)
{
    rd_cursor cursor = task->cursors[RD_LEFT];
    return rd_cursor_run(&cursor, task->length) == task->length ? cursor.piece->address : NULL;
}

uint64_t rd_shm_expose(const rd_task *task)
{
    if (task->key)
        return task->key;
    const rd_shm *shm = rd_shm_of(task->link);
    const char *source = rd_shm_source(task);
    return rd_in_own_heap(shm, source) ? RD_MAPPED | (uint64_t)(source - shm->heap)
                                       : (uintptr_t)source;
}

/* Ends the peer's right to read all that we have announced. It asks for the rest in packets.
 * A peer that was stopped in mid-read can't be waited for, so it is told to distrust that read.
 * The atomics pair with those in rd_shm_read_slice. */
void rd_shm_withdraw(rd_task *task)
{
    const rd_link *link = task->link;
    rd_shm_peer *peer = rd_shm_peer_of(link);
    if (atomic_exchange(&peer->ours->withdrawn, link->next_id) == link->next_id)
        return;
    int64_t deadline = rd_now() + READ_TIMEOUT;
    while (atomic_load(&peer->theirs->reading) && link->life == RD_ALIVE) {
        if (rd_now() > deadline) {
            atomic_fetch_add(&peer->ours->abandoned, 1);
            return;
        }
        sched_yield();
    }
}

/* ---- The receiver */

/* The message as this process can address it, or NULL if it can't. */
static const char *mapped_address(const rd_task *task)
{
    const rd_shm *shm = rd_shm_of(task->link);
    rd_shm_peer *peer = rd_shm_peer_of(task->link);
    if (task->key & RD_MULTICAST)
        return shm->segment + rd_key_offset(task->key);
    if (!(task->key & RD_MAPPED))
        return peer == shm->self ? (const char *)(uintptr_t)task->key : NULL;
    if (!peer->heap)
        peer->heap =
            rd_map(shm->fd, rd_heap_offset(shm, peer), shm->layout.heap_bytes, false, false);
    return peer->heap ? peer->heap + rd_key_offset(task->key) : NULL;
}

bool rd_shm_can_read(rd_link *link)
{
    rd_shm_peer *peer = rd_shm_peer_of(link);
    if (peer->readable && !peer->process.id) {
        peer->process = (rd_process){rd_claimant(rd_shm_of(link)->fd, peer->local_rank),
                                     link->status->cookie, link->status->cookie_address};
        peer->readable = peer->process.id > 0 && rd_read_process(&peer->process, NULL, 0, 0);
    }
    return peer->readable;
}

bool rd_shm_choose_pull(rd_task *task)
{
    rd_link *link = task->link;
    if (task->key & RD_MULTICAST || link->rank == link->engine->rank)
        return mapped_address(task);
    bool in_heap = task->key & RD_MAPPED;
    return (in_heap ? mapped_address(task) != NULL : rd_shm_can_read(link)) &&
           rd_shm_prefers_pull(task, in_heap);
}

static bool read_through_kernel(rd_task *task, size_t most)
{
    const rd_process *process = &rd_shm_peer_of(task->link)->process;
    uint64_t address = task->key + task->done;
    rd_task *consumer = rd_consumer_of(task);
    rd_cursor *target = &consumer->cursors[RD_TARGET];
    size_t count = consumer->step->kind == RD_REDUCE ? 0 : rd_cursor_run(target, most);
    if (count) {
        if (!rd_read_process(process, rd_cursor_take(target, 0), address, count))
            return false;
        rd_cursor_take(target, count);
        task->done += count;
        return true;
    }
    char *bounce_buffer = rd_shm_of(task->link)->bounce_buffer;
    count = rd_min(most, RD_BOUNCE_BYTES);
    if (!rd_read_process(process, bounce_buffer, address, count))
        return false;
    rd_deliver(task, bounce_buffer, count);
    return true;
}

static bool read_some(rd_task *task)
{
    size_t count = rd_min(SLICE, task->length - task->done);
    const char *mapped = mapped_address(task);
    if (!mapped)
        return rd_shm_peer_of(task->link)->readable = read_through_kernel(task, count);
    rd_deliver(task, mapped + task->done, count);
    return true;
}

/* The reader sets `reading` and then looks at `withdrawn`. rd_shm_withdraw does the reverse. All
 * four accesses are sequentially consistent, so one of the two sees the other. */
enum rd_pull_result rd_shm_read_slice(rd_task *task)
{
    rd_shm_peer *peer = rd_shm_peer_of(task->link);
    uint32_t abandoned = atomic_load(&peer->theirs->abandoned);
    atomic_store(&peer->ours->reading, 1);
    bool offered = (int32_t)(task->id - atomic_load(&peer->theirs->withdrawn)) >= 0;
    bool read = offered && read_some(task);
    atomic_store(&peer->ours->reading, 0);
    if (!read)
        return RD_UNREADABLE;
    return abandoned == atomic_load(&peer->theirs->abandoned) ? RD_PULLED : RD_TORN;
}
