#define _GNU_SOURCE
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { BILLION = 1000000000 };

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * BILLION + now.tv_nsec;
}

int64_t rd_now(void) { return read_clock(CLOCK_MONOTONIC); }

int64_t rd_time_on_cores(void) { return read_clock(CLOCK_PROCESS_CPUTIME_ID); }

bool rd_sleep(_Atomic uint32_t *word, uint32_t seen, int64_t nanoseconds)
{
    struct timespec limit = {nanoseconds / BILLION, nanoseconds % BILLION};
    long result = syscall(SYS_futex, word, FUTEX_WAIT, seen, nanoseconds < 0 ? NULL : &limit);
    return result == 0 || errno != EINTR;
}

void rd_wake(_Atomic uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX); }

int rd_core(void) { return sched_getcpu(); }

void rd_defer_to_others(void)
{
    if (sched_getscheduler(0) == SCHED_OTHER)
        sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

/* A record lock ends with its process, is not inherited by a fork, and reports its holder's id
 * as the asker's namespace knows it. */
static struct flock lock_on(int local_rank)
{
    return (struct flock){
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = local_rank, .l_len = 1};
}

bool rd_claim(int fd, int local_rank)
{
    struct flock lock = lock_on(local_rank);
    return fcntl(fd, F_SETLK, &lock) == 0;
}

int rd_claimant(int fd, int local_rank)
{
    struct flock lock = lock_on(local_rank);
    if (fcntl(fd, F_GETLK, &lock) != 0)
        return 0;
    if (lock.l_type == F_UNLCK)
        return -1;
    return lock.l_pid > 0 ? lock.l_pid : 0;
}

void *rd_map(int fd, uint64_t offset, size_t bytes, bool writable, bool inherited)
{
    int access = PROT_READ | (writable ? PROT_WRITE : 0);
    void *address = mmap(NULL, bytes, access, MAP_SHARED | MAP_NORESERVE, fd, (off_t)offset);
    if (address == MAP_FAILED)
        return NULL;
    madvise(address, bytes, MADV_DONTDUMP); /* a core dump would fill in every hole */
    if (!inherited)
        madvise(address, bytes, MADV_DONTFORK);
    return address;
}

void *rd_remap(void *address, size_t bytes, size_t new_bytes)
{
    address = mremap(address, bytes, new_bytes, MREMAP_MAYMOVE);
    return address == MAP_FAILED ? NULL : address;
}

void rd_unmap(void *address, size_t bytes)
{
    if (address)
        munmap(address, bytes);
}

bool rd_commit(int fd, uint64_t offset, size_t bytes)
{
    while (fallocate(fd, 0, (off_t)offset, (off_t)bytes) != 0)
        if (errno != EINTR)
            return errno == EOPNOTSUPP || errno == ENOSYS;
    return true;
}

void rd_decommit(int fd, uint64_t offset, size_t bytes)
{
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)bytes);
}

void rd_prefer_huge_pages(void *address, size_t bytes)
{
    size_t skipped = -(uintptr_t)address % (size_t)sysconf(_SC_PAGESIZE);
    if (bytes > skipped)
        madvise((char *)address + skipped, bytes - skipped, MADV_HUGEPAGE);
}

void rd_allow_readers(int ancestor) { prctl(PR_SET_PTRACER, (unsigned long)ancestor, 0, 0, 0); }

bool rd_read_process(const rd_process *process, void *into, uint64_t address, size_t bytes)
{
    uint64_t cookie = ~process->cookie;
    struct iovec here[] = {{&cookie, sizeof cookie}, {into, bytes}};
    struct iovec there[] = {{(void *)(uintptr_t)process->cookie_address, sizeof cookie},
                            {(void *)(uintptr_t)address, bytes}};
    ssize_t got = process_vm_readv(process->id, here, 2, there, 2, 0);
    return got == (ssize_t)(sizeof cookie + bytes) && cookie == process->cookie;
}

static bool is_unread(int fd)
{
    struct stat file;
    int bytes;
    return !fstat(fd, &file) && S_ISFIFO(file.st_mode) && !ioctl(fd, FIONREAD, &bytes) && bytes;
}

bool rd_flush_output(void)
{
    fflush(stdout);
    fflush(stderr);
    int out = 1, err = 1; /* as if there were some, for a descriptor that can't say */
    ioctl(STDOUT_FILENO, FIONREAD, &out);
    ioctl(STDERR_FILENO, FIONREAD, &err);
    return out || err;
}

void rd_let_output_be_read(void)
{
    int64_t deadline = rd_now() + INT64_C(5) * BILLION;
    while ((is_unread(STDOUT_FILENO) || is_unread(STDERR_FILENO)) && rd_now() < deadline)
        usleep(1000);
}
