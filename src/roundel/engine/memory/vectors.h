/* The processor's vector unit. A function that uses it is marked VECTOR, and runs only if
 * rd_vector_unit has a name for it. */
#ifndef RD_VECTORS_H
#define RD_VECTORS_H

#include <stddef.h>

#if defined(__x86_64__)

#include <cpuid.h>
#include <immintrin.h>
#define VECTOR __attribute__((target("avx2,f16c")))

static inline const char *rd_vector_unit(void)
{
    unsigned a, b, c, d;
    int has_f16c = __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
    return __builtin_cpu_supports("avx2") && has_f16c ? "avx2" : NULL;
}

VECTOR static inline __m256i load(const char *from)
{
    return _mm256_loadu_si256((const __m256i *)from);
}

VECTOR static inline void store(char *into, __m256i value)
{
    _mm256_storeu_si256((__m256i *)into, value);
}

#elif defined(__aarch64__)

#include <arm_neon.h>
#define VECTOR

static inline const char *rd_vector_unit(void) { return "neon"; }

#else

static inline const char *rd_vector_unit(void) { return NULL; }

#endif

#endif
