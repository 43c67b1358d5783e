/* Copies: the C library's, and with AVX2 or `rep movsb` where those are faster. */
#include "kernels.h"

#include "../os/system.h"
#include "vectors.h"

static void copy_portably(char *into, const char *from, size_t bytes) { memcpy(into, from, bytes); }

static void exchange_portably(char *into, char *buffer, const char *from, size_t bytes,
                              bool past_cache)
{
    (void)past_cache;
    memcpy(into, buffer, bytes);
    memcpy(buffer, from, bytes);
}

void (*rd_exchange)(char *, char *, const char *, size_t, bool) = exchange_portably;
void (*rd_copy_long)(char *, const char *, size_t) = copy_portably;
void (*rd_copy_to_peer)(char *, const char *, size_t) = copy_portably;
void (*rd_copy_past_cache)(char *, const char *, size_t) = copy_portably;
bool rd_reclaims_lines_cheaply;
_Atomic size_t rd_cache_bytes = SIZE_MAX;

#if defined(__x86_64__)

enum writing { PLAINLY, CLAIMING, PAST_CACHE };
enum { AHEAD = 2048, PAGE = 4096 };

/* `rep movsb` writes whole lines without reading them first, but is slow to start. Before Zen 5,
 * AMD's is several times slower at some alignments. These are the copy that uses it, and the
 * length from which that pays. */
static void (*copy_string)(char *, const char *, size_t) = copy_portably;
static size_t string_from = SIZE_MAX;

/* The C library avoids it on AMD's processors, at some lengths or at all. */
static void move_string(char *into, const char *from, size_t bytes)
{
    memcpy(into, from, 64);
    if ((uintptr_t)(into + bytes) % 64)
        memcpy(into + bytes - 64, from + bytes - 64, 64);
    size_t at = -(uintptr_t)into % 64, count = (bytes - at) & -(size_t)64;
    into += at;
    from += at;
    __asm__ volatile("rep movsb" : "+D"(into), "+S"(from), "+c"(count) : : "memory");
}

static bool is_zen_5_or_later(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_is("amd") && __get_cpuid(1, &a, &b, &c, &d) &&
           (a >> 8 & 0xf) + (a >> 20 & 0xff) >= 0x1a; /* the family */
}

VECTOR static inline void copy_line(char *into, const char *from, enum writing how)
{
    __m256i low = load(from), high = load(from + 32);
    if (how == PAST_CACHE) {
        _mm256_stream_si256((__m256i *)into, low);
        _mm256_stream_si256((__m256i *)(into + 32), high);
    } else {
        store(into, low);
        store(into + 32, high);
    }
}

/* Working on two stretches at once keeps more reads in flight. This gives their length, which
 * must not be whole pages, or the two would compete for the same sets of the cache. */
static inline size_t stretch_for(size_t bytes, size_t worthwhile)
{
    return bytes < worthwhile ? 0 : (bytes / 2 & -(size_t)PAGE) - PAGE / 2;
}

/* Whole cache lines of the destination, with the two ragged ends copied apart. */
VECTOR static inline void copy_lines(char *into, const char *from, size_t bytes, enum writing how)
{
    memcpy(into, from, 64);
    size_t at = -(uintptr_t)into % 64;
    size_t half =
        how == CLAIMING ? 0 : stretch_for(bytes, how == PAST_CACHE ? 8 * PAGE : 32 * PAGE);
    for (size_t end = at + half; at < end; at += 64) {
        copy_line(into + at, from + at, how);
        copy_line(into + at + half, from + at + half, how);
    }
    for (at += half; at + 64 <= bytes; at += 64) {
        if (how == CLAIMING && at + AHEAD < bytes)
            rd_prefetch_to_write(into + at + AHEAD);
        copy_line(into + at, from + at, how);
    }
    if ((uintptr_t)(into + bytes) % 64)
        memcpy(into + bytes - 64, from + bytes - 64, 64);
}

VECTOR static void copy_with_avx2(char *into, const char *from, size_t bytes)
{
    if (bytes >= string_from)
        copy_string(into, from, bytes);
    else
        copy_lines(into, from, bytes, PLAINLY);
}

/* For lines that another core holds. */
VECTOR static void claim_with_avx2(char *into, const char *from, size_t bytes)
{
    copy_lines(into, from, bytes, CLAIMING);
}

VECTOR static void stream_with_avx2(char *into, const char *from, size_t bytes)
{
    copy_lines(into, from, bytes, PAST_CACHE);
    _mm_sfence(); /* a later release store must order these too */
}

/* One pass, in which waiting for the buffer, for `from` and for `into` all overlap. */
VECTOR static inline void exchange_lines(char *into, char *buffer, const char *from, size_t bytes,
                                         enum writing how)
{
    size_t at = -(uintptr_t)into % 64 < bytes ? -(uintptr_t)into % 64 : bytes;
    exchange_portably(into, buffer, from, at, false);
    size_t half = stretch_for(bytes, 8 * PAGE);
    for (size_t end = at + half; at < end; at += 64) {
        copy_line(into + at, buffer + at, how);
        copy_line(into + at + half, buffer + at + half, how);
        copy_line(buffer + at, from + at, PLAINLY);
        copy_line(buffer + at + half, from + at + half, PLAINLY);
    }
    for (at += half; at + 64 <= bytes; at += 64) {
        copy_line(into + at, buffer + at, how);
        copy_line(buffer + at, from + at, PLAINLY);
    }
    exchange_portably(into + at, buffer + at, from + at, bytes - at, false);
}

VECTOR static void exchange_with_avx2(char *into, char *buffer, const char *from, size_t bytes,
                                      bool past_cache)
{
    if (past_cache) {
        exchange_lines(into, buffer, from, bytes, PAST_CACHE);
        _mm_sfence();
    } else if (bytes >= string_from) {
        copy_string(into, buffer, bytes);
        copy_string(buffer, from, bytes);
    } else {
        exchange_lines(into, buffer, from, bytes, PLAINLY);
    }
}

#endif

const char *rd_choose_kernels(bool portable)
{
    const char *vectors = portable ? NULL : rd_vector_unit();
    rd_choose_half_loops(vectors);
    rd_exchange = exchange_portably;
    rd_copy_long = rd_copy_to_peer = rd_copy_past_cache = copy_portably;
#if defined(__x86_64__)
    rd_reclaims_lines_cheaply = __builtin_cpu_is("intel");
    if (vectors) {
        string_from = __builtin_cpu_is("intel") ? 8 * PAGE : SIZE_MAX;
        rd_exchange = exchange_with_avx2;
        rd_copy_long = copy_with_avx2;
        rd_copy_to_peer = claim_with_avx2;
        rd_copy_past_cache = stream_with_avx2;
    }
    if (vectors && is_zen_5_or_later()) {
        rd_copy_to_peer = copy_string = move_string;
        string_from = 4 * PAGE;
    }
#endif
    return vectors ? vectors : "portable";
}
