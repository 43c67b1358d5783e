/* Sums and products of 16-bit floats: each is worked out as a float32, and rounded once. */
#include "kernels.h"
#include "vectors.h"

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

#if defined(__x86_64__)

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

#elif defined(__aarch64__)

static inline float32x4_t combine(float32x4_t a, float32x4_t b, bool multiply)
{
    return multiply ? vmulq_f32(a, b) : vaddq_f32(a, b);
}

/* As bytes, since an operand may lie at any address. */
static inline uint8x16_t load(const char *from) { return vld1q_u8((const uint8_t *)from); }

static inline void float16_eight(const char *left, const char *right, char *target, bool multiply)
{
    float16x8_t a = vreinterpretq_f16_u8(load(left)), b = vreinterpretq_f16_u8(load(right));
    float32x4_t low =
        combine(vcvt_f32_f16(vget_low_f16(a)), vcvt_f32_f16(vget_low_f16(b)), multiply);
    float32x4_t high = combine(vcvt_high_f32_f16(a), vcvt_high_f32_f16(b), multiply);
    vst1q_u8((uint8_t *)target, vreinterpretq_u8_f16(vcvt_high_f16_f32(vcvt_f16_f32(low), high)));
}

/* As to_bfloat16. */
static inline uint16x4_t bfloat16_four(uint16x4_t a, uint16x4_t b, bool multiply)
{
    uint32x4_t bits =
        vreinterpretq_u32_f32(combine(vreinterpretq_f32_u32(vshll_n_u16(a, 16)),
                                      vreinterpretq_f32_u32(vshll_n_u16(b, 16)), multiply));
    uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
    return vaddhn_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7fff)));
}

static inline void bfloat16_vectors(char **operands, intptr_t count, bool multiply)
{
    const char *left = operands[0], *right = operands[1];
    char *target = operands[2];
    intptr_t i = 0;
    for (; i + 8 <= count; i += 8) {
        uint16x8_t a = vreinterpretq_u16_u8(load(left + 2 * i));
        uint16x8_t b = vreinterpretq_u16_u8(load(right + 2 * i));
        uint16x8_t both = vcombine_u16(bfloat16_four(vget_low_u16(a), vget_low_u16(b), multiply),
                                       bfloat16_four(vget_high_u16(a), vget_high_u16(b), multiply));
        vst1q_u8((uint8_t *)target + 2 * i, vreinterpretq_u8_u16(both));
    }
    bfloat16_items(operands, i, count, multiply);
}

#endif

/* By type and operator. With no entry, NumPy's own loop is used. */
typedef rd_loop half_loops[2][2];

static const half_loops portable_loops = {[RD_BFLOAT16] = {add_bfloat16, multiply_bfloat16}};

#ifdef VECTOR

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

LOOP(VECTOR, add_float16_vectors, float16_vectors(operands, *count, false))
LOOP(VECTOR, multiply_float16_vectors, float16_vectors(operands, *count, true))
LOOP(VECTOR, add_bfloat16_vectors, bfloat16_vectors(operands, *count, false))
LOOP(VECTOR, multiply_bfloat16_vectors, bfloat16_vectors(operands, *count, true))

static const half_loops vector_loops = {
    [RD_FLOAT16] = {add_float16_vectors, multiply_float16_vectors},
    [RD_BFLOAT16] = {add_bfloat16_vectors, multiply_bfloat16_vectors},
};

#else
#define vector_loops portable_loops
#endif

static const half_loops *chosen = &portable_loops;

void rd_choose_half_loops(bool vectors) { chosen = vectors ? &vector_loops : &portable_loops; }

rd_loop rd_half_loop(enum rd_half_type type, enum rd_half_operator operator)
{
    return (*chosen)[type][operator];
}
