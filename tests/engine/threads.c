/* Several engines as threads of one process, for ThreadSanitizer. scripts/sanitize.py runs this.
 *
 * The sanitizer tells memory apart by address, so the engines share one mapping of the segment.
 * The linker's --wrap puts the functions below in place of those of system.h. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/engine.h"
#include "routes/shm/route.h"

enum {
    RANKS = 3,
    CALLERS = 2, /* threads per rank, beside its background thread */
    ROUNDS = 400,
    LONGEST = 150 * 1000,
    SLOTS = 8, /* rings this small are often full */
    RING_BYTES = 16 << 10,
    SWAP_BYTES = RING_BYTES / 2,
    CHANNEL_BYTES = 2 * RING_BYTES + 4096,
    MULTICAST_BYTES = 2 * LONGEST / 64 * 64,
    HEAP_BYTES = 1 << 20,
    BULLETINS = (1 + RANKS * RANKS) * CHANNEL_BYTES,
    MULTICAST_BUFFERS = BULLETINS + RANKS * RD_BULLETIN_BYTES,
    HEAPS = MULTICAST_BUFFERS + RANKS * MULTICAST_BYTES,
};
static const int64_t SECOND = 1000 * 1000 * 1000;

static char *segment;
static rd_engine *engines[RANKS];
static rd_program programs[2]; /* the second publishes */
static const rd_signature signature = {.hash = 1};
static const int32_t members[RANKS] = {0, 1, 2};
static _Atomic long sleeps, aborts, detaches, commits; /* relaxed, so that they order nothing */

#define COUNT(counter) atomic_fetch_add_explicit(&counter, 1, memory_order_relaxed)

static void require(bool holds, const char *complaint)
{
    if (!holds) {
        fprintf(stderr, "%s\n", complaint);
        _exit(1);
    }
}

/* ---- The system */

void *__wrap_rd_map(int fd, uint64_t offset, size_t bytes, bool writable, bool inherited)
{
    (void)fd, (void)bytes, (void)writable, (void)inherited;
    return segment + offset;
}

void *__wrap_rd_remap(void *address, size_t bytes, size_t new_bytes)
{
    return (void)bytes, (void)new_bytes, address;
}

void __wrap_rd_unmap(void *address, size_t bytes) { (void)address, (void)bytes; }

bool __wrap_rd_commit(int fd, uint64_t offset, size_t bytes)
{
    return (void)fd, (void)offset, (void)bytes, COUNT(commits), true;
}

bool __wrap_rd_claim(int fd, int local_rank) { return (void)fd, (void)local_rank, true; }

int __wrap_rd_claimant(int fd, int local_rank) { return (void)fd, 1 + local_rank; }

/* The last rank can't be read, so what it sends is always streamed. */
bool __wrap_rd_read_process(const rd_process *process, void *into, uint64_t address, size_t bytes)
{
    if (bytes)
        memcpy(into, (const void *)(uintptr_t)address, bytes);
    return process->id != RANKS;
}

bool __real_rd_sleep(_Atomic uint32_t *word, uint32_t seen, int64_t nanoseconds);

/* The engine's tick would hide a lost wake-up, so here only the doorbell ends a sleep on it. A word
 * in a channel has no waker: a sender naps on it while a peer reads. That nap outlasts the read, as
 * a read that is given up on races by design. */
bool __wrap_rd_sleep(_Atomic uint32_t *word, uint32_t seen, int64_t nanoseconds)
{
    if ((uintptr_t)word - (uintptr_t)segment >= HEAPS)
        return __real_rd_sleep(word, seen, nanoseconds);
    if ((uintptr_t)word - (uintptr_t)segment >= CHANNEL_BYTES) {
        while (atomic_load_explicit(word, memory_order_relaxed) == seen)
            __real_rd_sleep(word, seen, nanoseconds);
        return true;
    }
    const char *limit = getenv("LOST_AFTER_SECONDS");
    int64_t most = (limit ? atoi(limit) : 30) * SECOND, began = rd_now();
    COUNT(sleeps);
    __real_rd_sleep(word, seen, most);
    require(rd_now() - began < most, "a wake-up was lost");
    return true;
}

/* ---- Calls */

/* An alltoall in the flat form of schedule/flat.py, or one that publishes its first block. */
static void load_alltoall(rd_program *program, bool publishes)
{
    int64_t words[8 + 2 * RANKS * 13] = {RANKS, RANKS, RANKS, 0, 0, 2 * RANKS, 2 * RANKS, 0};
    for (int64_t i = 0; i < 2 * RANKS; i++) {
        int64_t sends = i < RANKS, after = i + sends, last = publishes && !i ? RANKS - 1 : -1;
        memcpy(words + 8 + 3 * i, (int64_t[]){publishes && sends ? 0 : i, 0, RD_ONE},
               3 * sizeof *words);
        int64_t step[] = {
            sends ? RD_SEND : RD_RECV, i % RANKS, 0, last, i, sends, after, 0, after, !sends};
        memcpy(words + 8 + 6 * RANKS + 10 * i, step, sizeof step);
    }
    require(!rd_program_load(program, words, sizeof words / sizeof *words), "a bad program");
}

typedef struct {
    int rank, index;
    unsigned shared, own; /* seeds; the first is the same on all ranks */
    char *arrays[2];      /* private, and in the heap */
} caller;

/* In some rounds one block goes to all ranks, and so into the bulletin or the multicast buffer. */
static bool is_alike(int round) { return round % 3 != 0; }

static char content(int from, int to, int round)
{
    return (char)(1 + (from * 3 + (is_alike(round) ? 0 : to) + round) % 99);
}

static rd_op *start(caller *self, rd_context *context, char *arrays, size_t length, int round)
{
    rd_op *op = rd_op_new(&programs[is_alike(round)]);
    for (int i = 0; i < 2 * RANKS; i++) {
        op->blocks[i] =
            rd_contiguous(arrays + (i < RANKS && is_alike(round) ? 0 : i * length), length);
        memset(arrays + i * length, i < RANKS ? content(self->rank, i, round) : 0, length);
    }
    op->context = context;
    op->signature = &signature;
    op->flags = rand_r(&self->own) % 2 ? RD_BACKGROUND : 0;
    require(!rd_op_bind(op), "the arrays don't fit");
    rd_lock(context->engine);
    rd_op_enter(op);
    rd_read_alerts(context->engine);
    rd_op_start(op);
    context->engine->threads.handovers++;
    rd_unlock(context->engine);
    return op;
}

static void dawdle(caller *self)
{
    if (rand_r(&self->own) % 8 == 0)
        usleep((useconds_t)rand_r(&self->own) % 6000);
}

/* As after a time-out or Ctrl-C: the arrays are the caller's again at once. */
static void let_go(rd_op *op, char *arrays, bool for_good)
{
    rd_engine *engine = op->context->engine;
    rd_fault fault = rd_fault_of(RD_GAVE_UP, engine->rank);
    rd_lock(engine);
    bool running = rd_op_running(op);
    if (running && for_good)
        rd_op_fail(op, &fault), COUNT(aborts);
    else if (running)
        rd_op_detach(op), COUNT(detaches);
    rd_unlock(engine);
    if (running)
        memset(arrays, -1, op->bytes);
}

static void exchange(caller *self, rd_context *context, int round, bool may_abort)
{
    static const size_t lengths[] = {0, 8, 24, 100, 5000, 8192, 20000, LONGEST};
    size_t length = lengths[rand_r(&self->shared) % 8];
    char *arrays = self->arrays[rand_r(&self->own) % 2];
    dawdle(self);
    rd_op *op = start(self, context, arrays, length, round);
    if (op->flags & RD_BACKGROUND)
        dawdle(self);
    if (rand_r(&self->own) % 4 == 0)
        let_go(op, arrays, may_abort);
    while (rd_op_running(op))
        rd_wait(context->engine, &(rd_goal){&op, 1, INT64_MAX, rand_r(&self->own) % 2});
    rd_op_reattach(op);
    require(!op->failed || (may_abort && op->fault->code == RD_GAVE_UP), "a call failed");
    for (size_t i = 0; i < RANKS * length && !op->failed; i += 61)
        require(arrays[RANKS * length + i] == content((int)(i / length), self->rank, round),
                "a wrong result");
    rd_lock(context->engine);
    rd_op_free(op);
    rd_unlock(context->engine);
}

static void *make_calls(void *argument)
{
    caller *self = argument;
    rd_engine *engine = engines[self->rank];
    for (int round = 0; round < ROUNDS;) {
        rd_lock(engine);
        rd_context *context = rd_context_open(engine, (uint64_t)(1 + round * CALLERS + self->index),
                                              members, RANKS, self->rank);
        rd_unlock(engine);
        for (int left = 10; left--; round++)
            exchange(self, context, round, !left);
        rd_lock(engine);
        rd_context_release(context);
        rd_unlock(engine);
    }
    return NULL;
}

static void *serve(void *engine) { return rd_serve(engine), NULL; }

/* With an argument, the ranks find their mail as if they were many. */
int main(int count, char **arguments)
{
    (void)arguments;
    rd_segment_layout layout = {RANKS,
                                SLOTS,
                                RING_BYTES,
                                0,
                                CHANNEL_BYTES,
                                CHANNEL_BYTES,
                                HEAPS,
                                2 * HEAP_BYTES,
                                MULTICAST_BUFFERS,
                                MULTICAST_BYTES,
                                SWAP_BYTES,
                                count > 1,
                                BULLETINS};
    segment = mmap(NULL, HEAPS + RANKS * layout.heap_bytes, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    rd_choose_kernels(true);
    load_alltoall(&programs[false], false);
    load_alltoall(&programs[true], true);
    pthread_t servers[RANKS], threads[RANKS * CALLERS];
    caller callers[RANKS * CALLERS];
    for (int rank = 0; rank < RANKS; rank++) {
        engines[rank] = rd_engine_new(rank, RANKS, rank == 0 ? 2 : 1);
        require(engines[rank] && rd_shm_open(engines[rank], -1, &layout, members, 0), "no engine");
        pthread_create(&servers[rank], NULL, serve, engines[rank]);
    }
    for (int i = 0; i < RANKS * CALLERS; i++) {
        int rank = i / CALLERS, index = i % CALLERS;
        char *shared = rd_shm_heap(engines[rank]) + index * HEAP_BYTES;
        callers[i] =
            (caller){rank, index, (unsigned)index, 7 + (unsigned)i, {malloc(HEAP_BYTES), shared}};
        pthread_create(&threads[i], NULL, make_calls, &callers[i]);
    }
    for (int i = 0; i < RANKS * CALLERS; i++)
        pthread_join(threads[i], NULL);
    for (int rank = 0; rank < RANKS; rank++) {
        rd_stop_serving(engines[rank]);
        pthread_join(servers[rank], NULL);
    }
    uint64_t records = rd_shm_of(engines[0]->links)->publisher.next;
    require(sleeps && aborts && detaches && commits && records > RD_RECORDS,
            "a path was never taken");
    printf("%d calls, %ld sleeps, %ld aborts, %ld moves to copies\n", RANKS * CALLERS * ROUNDS,
           sleeps, aborts, detaches);
    return 0;
}
