/* What the engine needs from the operating system. linux.c is the one file that knows how. */
#ifndef RD_SYSTEM_H
#define RD_SYSTEM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int64_t rd_now(void);           /* nanoseconds */
int64_t rd_time_on_cores(void); /* the same, that this process has run for */

/* Sleeps while *word is `seen`, for at most `nanoseconds` unless that is negative.
 * False if a signal ended the sleep. */
bool rd_sleep(_Atomic uint32_t *word, uint32_t seen, int64_t nanoseconds);
void rd_wake(_Atomic uint32_t *word);

int rd_core(void); /* the one that this thread is on */
/* Keeps this thread from pushing another off its core when it wakes. */
void rd_defer_to_others(void);

/* A rank holds a lock on the segment's byte `local_rank` while it lives. */
bool rd_claim(int fd, int local_rank);
/* The process that holds it: its id, 0 if that is hidden from us, or -1 if there is none. */
int rd_claimant(int fd, int local_rank);

/* NULL on failure, with errno set. */
void *rd_map(int fd, uint64_t offset, size_t bytes, bool writable, bool inherited);
void *rd_remap(void *address, size_t bytes, size_t new_bytes); /* it may move */
void rd_unmap(void *address, size_t bytes);
/* Backs a part of the segment with memory, so that using it can't raise a signal; or frees it. */
bool rd_commit(int fd, uint64_t offset, size_t bytes);
void rd_decommit(int fd, uint64_t offset, size_t bytes);
void rd_prefer_huge_pages(void *address, size_t bytes);

/* Lets the descendants of process `ancestor` read this one, where Yama would stop them. */
void rd_allow_readers(int ancestor);

/* Waits, for a few seconds at most, until the launcher has read this process's output. After
 * MPI_Abort it drops what is still in the pipes. */
void rd_let_output_be_read(void);
/* Flushes C's stdout and stderr, and says whether their pipes may hold bytes that are unread. */
bool rd_flush_output(void);

typedef struct {
    int id;
    uint64_t cookie, cookie_address; /* proof that `id` still names the process that we mean */
} rd_process;

bool rd_read_process(const rd_process *process, void *into, uint64_t address, size_t bytes);

/* Orders earlier loads and stores before later ones. ThreadSanitizer knows no fences, so it gets an
 * operation on a common word, which orders as much. */
static inline void rd_fence(void)
{
#if defined(__SANITIZE_THREAD__)
    static _Atomic int common;
    atomic_fetch_add(&common, 1);
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

static inline void rd_prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline void rd_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* `yield` takes no time on a core with one thread */
#endif
}

#endif
