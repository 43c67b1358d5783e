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

/* A thread can be set to flush tiny floats to zero, or to round another way, as some libraries do
 * to whoever loads them. Ranks that reduce the same operands would then get different bits. */
#if defined(__x86_64__)
enum { RD_FLOAT_MODE_BITS = 0xe040 }; /* of MXCSR: flush results, round, flush operands */
static inline uint64_t rd_float_control(void) { return __builtin_ia32_stmxcsr(); }
static inline void rd_set_float_control(uint64_t bits) { __builtin_ia32_ldmxcsr((unsigned)bits); }
#elif defined(__aarch64__)
/* Of FPCR: another format of halves, default NaN, flush, round, flush halves. */
enum { RD_FLOAT_MODE_BITS = 0x7c80000 };
static inline uint64_t rd_float_control(void)
{
    uint64_t bits;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
}
static inline void rd_set_float_control(uint64_t bits)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(bits));
}
#else
enum { RD_FLOAT_MODE_BITS = 0 };
static inline uint64_t rd_float_control(void) { return 0; }
static inline void rd_set_float_control(uint64_t bits) { (void)bits; }
#endif

/* Switches to IEEE 754's default, and gives the mode for rd_restore_float_mode. */
static inline uint64_t rd_plain_float_mode(void)
{
    uint64_t control = rd_float_control();
    if (control & RD_FLOAT_MODE_BITS)
        rd_set_float_control(control & ~(uint64_t)RD_FLOAT_MODE_BITS);
    return control & RD_FLOAT_MODE_BITS;
}

static inline void rd_restore_float_mode(uint64_t mode)
{
    if (mode)
        rd_set_float_control(rd_float_control() | mode);
}

static inline void rd_reduce(const rd_reducer *reducer, char **operands, size_t bytes)
{
    intptr_t item = reducer->item_bytes, count = (intptr_t)bytes / item;
    uint64_t mode = rd_plain_float_mode();
    reducer->loop(operands, &count, (intptr_t[]){item, item, item}, reducer->data);
    rd_restore_float_mode(mode);
}

/* Chooses the kernels for this processor, and returns the name of their instruction set. */
const char *rd_choose_kernels(bool portable);

enum rd_half_type { RD_FLOAT16, RD_BFLOAT16 };
enum rd_half_operator { RD_ADD, RD_MULTIPLY };

/* NumPy's loops for 16-bit floats convert one item at a time. These give the same results. */
rd_loop rd_half_loop(enum rd_half_type type, enum rd_half_operator operator);
void rd_choose_half_loops(bool vectors);

enum { RD_LONG_COPY = 512 };

extern void (*rd_copy_long)(char *into, const char *from, size_t bytes);
extern void (*rd_copy_to_peer)(char *into, const char *from, size_t bytes);
extern void (*rd_copy_past_cache)(char *into, const char *from, size_t bytes);
/* Copies `buffer` to `into`, and `from` to `buffer`. */
extern void (*rd_exchange)(char *into, char *buffer, const char *from, size_t bytes,
                           bool past_cache);
/* Whether writing a line that another core has just read costs little more than writing any. */
extern bool rd_reclaims_lines_cheaply;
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
