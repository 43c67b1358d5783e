/* Copies and 16-bit float arithmetic: portable, and with AVX2 where the processor has it. */
#include "kernels.h"

#include "../os/system.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#define VECTOR __attribute__((target("avx2,f16c")))
#endif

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
_Atomic size_t rd_cache_bytes = SIZE_MAX;

static float as_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t as_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* A bfloat16 is the upper half of a float32. Rounding is to the nearest, and ties go to even.
 * A NaN needs no care: it is the processor's default or a quieted operand, so its lower half is
 * zero and nothing carries. */
static inline uint16_t to_bfloat16(float value)
{
    uint32_t bits = as_bits(value);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline void bfloat16_items(char **operands, intptr_t from, intptr_t count, bool multiply)
{
    const uint16_t *left = (uint16_t *)operands[0], *right = (uint16_t *)operands[1];
    uint16_t *target = (uint16_t *)operands[2];
    for (intptr_t i = from; i < count; i++) {
        float a = as_float((uint32_t)left[i] << 16), b = as_float((uint32_t)right[i] << 16);
        target[i] = to_bfloat16(multiply ? a * b : a + b);
    }
}

#define LOOP(attribute, name, body)                                                                \
    attribute static void name(char **operands, const intptr_t *count, const intptr_t *strides,    \
                               void *data)                                                         \
    {                                                                                              \
        (void)strides, (void)data;                                                                 \
        body;                                                                                      \
    }

LOOP(, add_bfloat16, bfloat16_items(operands, 0, *count, false))
LOOP(, multiply_bfloat16, bfloat16_items(operands, 0, *count, true))

/* With no entry for float16, NumPy's own loop is used. */
static rd_loop half_loops[2][2];

rd_loop rd_half_loop(enum rd_half_type type, enum rd_half_operator operator)
{
    return half_loops[type][operator];
}

#if defined(__x86_64__)

VECTOR static inline __m256i load(const char *from)
{
    return _mm256_loadu_si256((const __m256i *)from);
}

VECTOR static inline void store(char *into, __m256i value)
{
    _mm256_storeu_si256((__m256i *)into, value);
}

enum writing { PLAINLY, CLAIMING, PAST_CACHE };
enum { AHEAD = 2048, PAGE = 4096 };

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

/* Whole cache lines of the destination, with the two ragged ends copied apart. The C library's
 * `rep movsb` is several times slower on some processors and alignments. */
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
    } else {
        exchange_lines(into, buffer, from, bytes, PLAINLY);
    }
}

VECTOR static inline __m256 combine(__m256 a, __m256 b, bool multiply)
{
    return multiply ? _mm256_mul_ps(a, b) : _mm256_add_ps(a, b);
}

VECTOR static inline void float16_eight(const char *left, const char *right, char *target,
                                        bool multiply)
{
    __m256 a = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)left));
    __m256 b = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)right));
    _mm_storeu_si128((__m128i *)target,
                     _mm256_cvtps_ph(combine(a, b, multiply), _MM_FROUND_TO_NEAREST_INT));
}

VECTOR static inline void float16_vectors(char **operands, intptr_t count, bool multiply)
{
    const char *left = operands[0], *right = operands[1];
    char *target = operands[2];
    size_t bytes = 2 * (size_t)count, at = 0;
    for (; at + 16 <= bytes; at += 16)
        float16_eight(left + at, right + at, target + at, multiply);
    if (at < bytes) {
        char a[16] = {0}, b[16] = {0};
        float16_eight(memcpy(a, left + at, bytes - at), memcpy(b, right + at, bytes - at), a,
                      multiply);
        memcpy(target + at, a, bytes - at);
    }
}

/* As to_bfloat16, leaving the result in the upper half of each lane. */
VECTOR static inline __m256i round_lanes(__m256i a, __m256i b, bool multiply)
{
    __m256i bits =
        _mm256_castps_si256(combine(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), multiply));
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    return _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
}

/* Even and odd items are worked on apart, so that none has to change lanes. */
VECTOR static inline void bfloat16_vectors(char **operands, intptr_t count, bool multiply)
{
    const char *left = operands[0], *right = operands[1];
    char *target = operands[2];
    const __m256i upper = _mm256_set1_epi32(-65536);
    intptr_t i = 0;
    for (; i + 16 <= count; i += 16) {
        __m256i a = load(left + 2 * i), b = load(right + 2 * i);
        __m256i even = round_lanes(_mm256_slli_epi32(a, 16), _mm256_slli_epi32(b, 16), multiply);
        __m256i odd = round_lanes(_mm256_and_si256(a, upper), _mm256_and_si256(b, upper), multiply);
        store(target + 2 * i, _mm256_blend_epi16(_mm256_srli_epi32(even, 16), odd, 0xaa));
    }
    bfloat16_items(operands, i, count, multiply);
}

LOOP(VECTOR, add_float16_avx2, float16_vectors(operands, *count, false))
LOOP(VECTOR, multiply_float16_avx2, float16_vectors(operands, *count, true))
LOOP(VECTOR, add_bfloat16_avx2, bfloat16_vectors(operands, *count, false))
LOOP(VECTOR, multiply_bfloat16_avx2, bfloat16_vectors(operands, *count, true))

static bool choose_avx2(void)
{
    unsigned a, b, c, d;
    if (!__builtin_cpu_supports("avx2") || !__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_F16C))
        return false;
    rd_exchange = exchange_with_avx2;
    rd_copy_long = copy_with_avx2;
    rd_copy_to_peer = claim_with_avx2;
    rd_copy_past_cache = stream_with_avx2;
    half_loops[RD_FLOAT16][RD_ADD] = add_float16_avx2;
    half_loops[RD_FLOAT16][RD_MULTIPLY] = multiply_float16_avx2;
    half_loops[RD_BFLOAT16][RD_ADD] = add_bfloat16_avx2;
    half_loops[RD_BFLOAT16][RD_MULTIPLY] = multiply_bfloat16_avx2;
    return true;
}

#else
static bool choose_avx2(void) { return false; }
#endif

const char *rd_choose_kernels(bool portable)
{
    rd_exchange = exchange_portably;
    rd_copy_long = rd_copy_to_peer = rd_copy_past_cache = copy_portably;
    half_loops[RD_FLOAT16][RD_ADD] = half_loops[RD_FLOAT16][RD_MULTIPLY] = NULL;
    half_loops[RD_BFLOAT16][RD_ADD] = add_bfloat16;
    half_loops[RD_BFLOAT16][RD_MULTIPLY] = multiply_bfloat16;
    return !portable && choose_avx2() ? "avx2" : "portable";
}
