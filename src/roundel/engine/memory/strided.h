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

typedef uint32_t rd_item4 __attribute__((aligned(1), may_alias));
typedef uint64_t rd_item8 __attribute__((aligned(1), may_alias));
typedef uint32_t rd_four_items __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t rd_two_items __attribute__((vector_size(16), aligned(1), may_alias));

/* Items of 4 or 8 bytes. With fewer stores, more lines can be on their way from another core. */
INLINED void rd_pack_four(uintptr_t into, rd_strided from, size_t bytes)
{
#define ITEM(type, turn) *(const type *)(from.address + turn * (uintptr_t)from.stride)
    if (bytes == 4) {
        *(rd_four_items *)into = (rd_four_items){ITEM(rd_item4, 0), ITEM(rd_item4, 1),
                                                 ITEM(rd_item4, 2), ITEM(rd_item4, 3)};
    } else {
        ((rd_two_items *)into)[0] = (rd_two_items){ITEM(rd_item8, 0), ITEM(rd_item8, 1)};
        ((rd_two_items *)into)[1] = (rd_two_items){ITEM(rd_item8, 2), ITEM(rd_item8, 3)};
    }
#undef ITEM
}

INLINED void rd_copy_each(rd_strided into, rd_strided from, size_t turns, size_t bytes)
{
    if ((bytes == 4 || bytes == 8) && into.stride == (int64_t)bytes)
        for (; turns >= 4; turns -= 4) {
            rd_pack_four(into.address, from, bytes);
            into.address += 4 * bytes;
            from.address += 4 * (uintptr_t)from.stride;
        }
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
