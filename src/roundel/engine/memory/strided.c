/* The processor's prefetcher loses its way at the end of each run, so these loops ask for the lines
 * of a later run themselves. */
#include "strided.h"

#include "../os/system.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

enum {
    AHEAD = 4 << 10,    /* the bytes between a run and the one that is asked for */
    LONG_RUN = 4 << 10, /* from here on, a run is a copy like any other */
    VECTOR = 16,
    INTO_L2 = 2,
};

typedef char half_line __attribute__((vector_size(RD_LINE / 2), aligned(1), may_alias));

INLINED void copy_line(char *into, const char *from, bool past_cache)
{
#if defined(__x86_64__)
    /* All loads come first. One that follows a store to the same place in any page waits for it. */
    if (past_cache) {
        __m128i parts[RD_LINE / VECTOR];
        for (int part = 0; part < RD_LINE / VECTOR; part++)
            parts[part] = _mm_loadu_si128((const __m128i *)from + part);
        for (int part = 0; part < RD_LINE / VECTOR; part++)
            _mm_stream_si128((__m128i *)into + part, parts[part]);
        return;
    }
#endif
    (void)past_cache;
    half_line low = ((const half_line *)from)[0], high = ((const half_line *)from)[1];
    ((half_line *)into)[0] = low;
    ((half_line *)into)[1] = high;
}

void rd_end_streaming(void)
{
#if defined(__x86_64__)
    _mm_sfence(); /* a later release store must order those past the cache too */
#endif
}

/* Part of a line. Writing that past the cache, or writing more than that, would be slow. */
INLINED void copy_ragged(char *into, const char *from, size_t bytes)
{
    if (bytes % VECTOR)
        memcpy(into, from, bytes);
    else
        for (size_t at = 0; at < bytes; at += VECTOR)
            memcpy(into + at, from + at, VECTOR);
}

INLINED void copy_run(char *into, const char *from, size_t bytes, const char *later,
                      bool past_cache)
{
    size_t at = -(uintptr_t)into % RD_LINE, end = bytes - (uintptr_t)(into + bytes) % RD_LINE;
    __builtin_prefetch(later, 0, INTO_L2);
    if (past_cache)
        copy_ragged(into, from, at);
    else
        copy_line(into, from, false);
    for (; at < end; at += RD_LINE) {
        __builtin_prefetch(later + at + RD_LINE - 1, 0, INTO_L2);
        copy_line(into + at, from + at, past_cache);
    }
    __builtin_prefetch(later + bytes - 1, 0, INTO_L2);
    if (past_cache)
        copy_ragged(into + end, from + end, bytes - end);
    else
        copy_line(into + bytes - RD_LINE, from + bytes - RD_LINE, false);
}

INLINED void copy_runs(rd_strided into, rd_strided from, size_t turns, size_t bytes,
                       bool past_cache)
{
    uintptr_t ahead = AHEAD / bytes;
    for (; turns--;
         into.address += (uintptr_t)into.stride, from.address += (uintptr_t)from.stride) {
        uintptr_t written_later = into.address + ahead * (uintptr_t)into.stride;
        if (past_cache && written_later % RD_LINE)
            rd_prefetch_to_write((char *)written_later);
        if (past_cache && (written_later + bytes) % RD_LINE)
            rd_prefetch_to_write((char *)(written_later + bytes));
        copy_run((char *)into.address, (char *)from.address, bytes,
                 (char *)(from.address + ahead * (uintptr_t)from.stride), past_cache);
    }
}

#if defined(__x86_64__)
__attribute__((target("avx2"))) static void copy_runs_with_avx2(rd_strided into, rd_strided from,
                                                                size_t turns, size_t bytes)
{
    copy_runs(into, from, turns, bytes, false);
}
#endif

void rd_copy_long_runs(rd_strided into, rd_strided from, size_t turns, size_t bytes,
                       bool past_cache)
{
    if (bytes >= LONG_RUN)
        for (; turns--;
             into.address += (uintptr_t)into.stride, from.address += (uintptr_t)from.stride)
            (past_cache ? rd_copy_past_cache : rd_copy_long)((char *)into.address,
                                                             (char *)from.address, bytes);
    else if (past_cache)
        copy_runs(into, from, turns, bytes, true);
#if defined(__x86_64__)
    else if (__builtin_cpu_supports("avx2"))
        copy_runs_with_avx2(into, from, turns, bytes);
#endif
    else
        copy_runs(into, from, turns, bytes, false);
}
