/* Receive a long message by reading the sender's memory: through the kernel, or directly if it
 * lies in the sender's heap or multicast buffer. */
#include <sched.h>
#include <string.h>

#include "route.h"

enum { SLICE = 1 << 20, MILLISECOND = 1000 * 1000, QUICK_LOOKS = 200 };

/* A read that its sender stopped waiting for is made again, in packets. That can't be done for a
 * reduce straight from the sender's memory, which has spoilt its target by then. A read of the
 * multicast buffer touches no array, so its sender only leaves those bytes as they are. */
enum reading { NOT_READING, REPEATABLY, ONCE_AND_FOR_ALL, A_COPY };
static const int MOST_NAPS[] = {[REPEATABLY] = 20, [ONCE_AND_FOR_ALL] = 10000};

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
    bool in_heap = rd_in_own_heap(shm, source);
    rd_shm_set_example(task, in_heap);
    return in_heap ? RD_MAPPED | (uint64_t)(source - shm->heap) : (uintptr_t)source;
}

/* Ends the peer's right to read all that we have announced. It asks for the rest in packets.
 * A peer that was stopped in mid-read can't be waited for, so it is told to distrust that read.
 * Naps are counted and not timed, as this process may have been stopped too. The atomics pair with
 * those in rd_shm_read_slice. */
void rd_shm_withdraw(rd_task *task)
{
    const rd_link *link = task->link;
    rd_shm_peer *peer = rd_shm_peer_of(link);
    if (atomic_exchange(&peer->sent->withdrawn, link->next_id) == link->next_id)
        return;
    for (int naps = -QUICK_LOOKS; link->life == RD_ALIVE; naps++) {
        uint32_t reading = atomic_load(&peer->sent->reading);
        if (reading == A_COPY)
            rd_shm_of(link)->multicast.is_lent = true;
        if (!reading || reading == A_COPY)
            return;
        if (naps >= MOST_NAPS[reading] || (naps > 0 && link->route->has_exited(link))) {
            atomic_fetch_add(&peer->sent->abandoned, 1);
            rd_fence(); /* whoever reads what the program writes next sees the count too */
            return;
        }
        if (naps < 0)
            sched_yield();
        else
            rd_sleep(&peer->sent->reading, reading, MILLISECOND);
    }
}

/* The load pairs with the last store in rd_shm_read_slice. */
bool rd_shm_multicast_is_lent(rd_shm *shm)
{
    if (!shm->multicast.is_lent)
        return false;
    for (int32_t rank = 0; rank < shm->size; rank++) {
        const rd_counters *sent = shm->peers[rank].sent;
        if (sent && shm->engine->links[rank].life == RD_ALIVE &&
            atomic_load(&sent->reading) == A_COPY)
            return true;
    }
    return shm->multicast.is_lent = false;
}

/* ---- The receiver */

/* The message as this process can address it, or NULL if it can't. */
static const char *mapped_address(const rd_task *task)
{
    const rd_shm *shm = rd_shm_of(task->link);
    rd_shm_peer *peer = rd_shm_peer_of(task->link);
    if (!(task->key & RD_MAPPED))
        return peer == shm->self ? (const char *)(uintptr_t)task->key : NULL;
    size_t start = rd_key_offset(task->key), end = start + task->length;
    const char *front =
        task->key & RD_MULTICAST
            ? rd_shm_view(shm, &peer->multicast, rd_multicast_offset(shm, task->link->local_rank),
                          shm->layout.multicast_bytes, end)
            : rd_shm_view(shm, &peer->heap, rd_heap_offset(shm, task->link->local_rank),
                          shm->layout.heap_bytes, end);
    return front ? front + start : NULL;
}

/* What the kernel refuses now it may allow later, so it is asked again, ever more rarely. */
bool rd_shm_can_read(rd_link *link)
{
    rd_shm_peer *peer = rd_shm_peer_of(link);
    if (peer->process.id || rd_now() < peer->retry_at)
        return peer->process.id;
    rd_process process = {rd_claimant(rd_shm_of(link)->fd, link->local_rank), link->status->cookie,
                          link->status->cookie_address};
    if (process.id > 0 && rd_read_process(&process, NULL, 0, 0)) {
        peer->process = process;
        peer->patience = 0;
    } else {
        peer->patience = 2 * peer->patience + 100 * MILLISECOND;
        peer->retry_at = rd_now() + peer->patience;
    }
    return peer->process.id;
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

/* What a read needs in order to be undone. */
typedef struct {
    uint32_t abandoned;
    size_t done;
    rd_cursor cursors[RD_OPERANDS];
} checkpoint;

/* The load pairs with the addition in rd_shm_withdraw. The reads of the message must come before
 * it, which takes a fence or a sequentially consistent store between them. */
static bool is_abandoned(const rd_task *task, const checkpoint *before)
{
    return before->abandoned != atomic_load(&rd_shm_peer_of(task->link)->received->abandoned);
}

static bool read_through_kernel(rd_task *task, size_t most, const checkpoint *before)
{
    rd_process *process = &rd_shm_peer_of(task->link)->process;
    rd_task *consumer = rd_consumer_of(task);
    rd_cursor *target = &consumer->cursors[RD_TARGET];
    size_t straight = consumer->step->kind == RD_REDUCE ? 0 : rd_cursor_run(target, most);
    size_t count = straight ? straight : rd_min(most, RD_BOUNCE_BYTES);
    char *into = straight ? rd_cursor_take(target, 0) : rd_shm_of(task->link)->bounce_buffer;
    if (!process->id || !rd_read_process(process, into, task->key + task->done, count)) {
        process->id = 0; /* the next message finds out whether only this memory was refused */
        return false;
    }
    rd_fence();
    if (is_abandoned(task, before))
        return false;
    if (straight) {
        rd_cursor_take(target, count);
        task->done += count;
    } else {
        task->link->engine->counts.copied += count;
        rd_deliver(task, into, count);
    }
    return true;
}

/* The reader sets `reading` and then looks at `withdrawn`. rd_shm_withdraw does the reverse. All
 * four accesses are sequentially consistent, so one of the two sees the other. */
enum rd_pull_result rd_shm_read_slice(rd_task *task)
{
    rd_shm_peer *peer = rd_shm_peer_of(task->link);
    rd_task *consumer = rd_consumer_of(task);
    size_t count = rd_min(SLICE, task->length - task->done);
    const char *mapped = mapped_address(task);
    if (!mapped && task->key & RD_MAPPED)
        return RD_UNREADABLE;
    enum reading how = task->key & RD_MULTICAST                      ? A_COPY
                       : mapped && consumer->step->kind == RD_REDUCE ? ONCE_AND_FOR_ALL
                                                                     : REPEATABLY;
    checkpoint before = {.abandoned = atomic_load(&peer->received->abandoned), .done = task->done};
    memcpy(before.cursors, consumer->cursors, sizeof before.cursors);
    atomic_store(&peer->received->reading, how);
    bool read = task->id >= atomic_load(&peer->received->withdrawn);
    if (read && mapped)
        rd_deliver(task, mapped + task->done, count);
    else if (read)
        read = read_through_kernel(task, count, &before);
    atomic_store(&peer->received->reading, NOT_READING);
    if (!read || !mapped || how == A_COPY || !is_abandoned(task, &before))
        return read ? RD_PULLED : RD_UNREADABLE;
    task->done = before.done;
    memcpy(consumer->cursors, before.cursors, sizeof before.cursors);
    return how == REPEATABLY ? RD_UNREADABLE : RD_TORN;
}
