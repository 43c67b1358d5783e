/* The loops that touch every byte. */
#ifndef RD_KERNELS_H
#define RD_KERNELS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The inner loop of a NumPy ufunc: two operands and a target, a count, and their strides. */
typedef void (*rd_loop)(char **operands, const intptr_t *count, const intptr_t *strides,
                        void *data);

typedef struct {
    rd_loop loop;
    void *data;
    intptr_t item_bytes;
} rd_reducer;

static inline void rd_reduce(const rd_reducer *reducer, char **operands, size_t bytes)
{
    intptr_t item = reducer->item_bytes, count = (intptr_t)bytes / item;
    reducer->loop(operands, &count, (intptr_t[]){item, item, item}, reducer->data);
}

/* Chooses the kernels for this processor, and returns the name of their instruction set. */
const char *rd_choose_kernels(bool portable);

enum rd_half_type { RD_FLOAT16, RD_BFLOAT16 };
enum rd_half_operator { RD_ADD, RD_MULTIPLY };

/* NumPy's loops for 16-bit floats convert one item at a time. These give the same results. */
rd_loop rd_half_loop(enum rd_half_type type, enum rd_half_operator operator);

enum { RD_LONG_COPY = 512 };

extern void (*rd_copy_long)(char *into, const char *from, size_t bytes);
extern void (*rd_copy_to_peer)(char *into, const char *from, size_t bytes);
extern void (*rd_copy_past_cache)(char *into, const char *from, size_t bytes);
/* Copies `buffer` to `into`, and `from` to `buffer`. */
extern void (*rd_exchange)(char *into, char *buffer, const char *from, size_t bytes,
                           bool past_cache);
extern _Atomic size_t rd_cache_bytes; /* this rank's share */

static inline void rd_copy(char *into, const char *from, size_t bytes)
{
    if (bytes < RD_LONG_COPY)
        memcpy(into, from, bytes);
    else
        rd_copy_long(into, from, bytes);
}

/* What would not stay in the cache anyway is written past it, which saves reading each line before
 * it is overwritten. Relaxed: either way gives the same result. */
static inline bool rd_exceeds_cache(size_t bytes)
{
    return bytes > atomic_load_explicit(&rd_cache_bytes, memory_order_relaxed);
}

/* A copy into the arrays of an operation that has `total` bytes. */
static inline void rd_copy_out(char *into, const char *from, size_t bytes, size_t total)
{
    if (bytes >= RD_LONG_COPY && rd_exceeds_cache(total))
        rd_copy_past_cache(into, from, bytes);
    else
        rd_copy(into, from, bytes);
}

#endif
