/* Copy runs of one length, which lie a stride apart on each side. */
#ifndef RD_STRIDED_H
#define RD_STRIDED_H

#include "kernels.h"
#include "lengths.h"

typedef struct {
    uintptr_t address;
    int64_t stride;
} rd_strided;

enum { RD_LINE = 64 };

/* For runs longer than a cache line. After a copy past the cache, call rd_end_streaming. */
void rd_copy_long_runs(rd_strided into, rd_strided from, size_t turns, size_t bytes,
                       bool past_cache);
void rd_end_streaming(void);

INLINED void rd_copy_each(rd_strided into, rd_strided from, size_t turns, size_t bytes)
{
    for (; turns--; into.address += (uintptr_t)into.stride, from.address += (uintptr_t)from.stride)
        memcpy((char *)into.address, (char *)from.address, bytes);
}

INLINED void rd_copy_runs(rd_strided into, rd_strided from, size_t turns, size_t bytes,
                          bool past_cache)
{
#define EACH(length) rd_copy_each(into, from, turns, length)
    if (bytes > RD_LINE)
        rd_copy_long_runs(into, from, turns, bytes, past_cache);
    else
        BY_LENGTH(bytes, EACH)
#undef EACH
}

#endif
