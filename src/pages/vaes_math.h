/* AES key schedules and GHASH's field, on four 128-bit lanes at once. Nothing here branches on a
 * secret or uses one as an index. */
#ifndef FERRY_PAGES_VAES_MATH_H
#define FERRY_PAGES_VAES_MATH_H

#include "base/util.h"

#include <immintrin.h>

#define VECTOR_CODE __attribute__((target("avx512f,avx512bw,avx512vl,vaes,vpclmulqdq,bmi2")))
#define VECTOR_INLINE static ALWAYS_INLINE VECTOR_CODE
#ifdef __clang__ /* given a count, it unrolls before inlining has made the bounds constant */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#define LANES 4
#define MAX_ROUNDS 14

typedef __m512i vector;

VECTOR_INLINE vector gather(__m128i a, __m128i b, __m128i c, __m128i d)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_set_m128i(b, a)),
                              _mm256_set_m128i(d, c), 1);
}

VECTOR_INLINE vector xor3(vector a, vector b, vector c)
{
    return _mm512_ternarylogic_epi64(a, b, c, 0x96);
}

VECTOR_INLINE vector swap_halves(vector v)
{
    return _mm512_shuffle_epi32(v, _MM_PERM_BADC);
}

VECTOR_INLINE vector reverse_bytes(vector v)
{
    return _mm512_shuffle_epi8(v,
                               _mm512_set4_epi32(0x00010203, 0x04050607, 0x08090a0b, 0x0c0d0e0f));
}

/* The round key that follows `last`, where `older` is a whole key's length back. With one word in
 * all four columns ShiftRows does nothing, so the last round of AES is SubWord and an XOR. */
VECTOR_INLINE vector next_round_key(vector older, vector last, bool rotate, int constant)
{
    vector word = _mm512_shuffle_epi8(last, _mm512_set1_epi32(rotate ? 0x0c0f0e0d : 0x0f0e0d0c));
    older ^= _mm512_bslli_epi128(older, 4);
    return xor3(older, _mm512_bslli_epi128(older, 8),
                _mm512_aesenclast_epi128(word, _mm512_set1_epi32(constant)));
}

/* The key itself is in the first one or two. */
VECTOR_INLINE void expand_keys(vector *keys, int rounds)
{
    static const int constants[] = {1, 2, 4, 8, 16, 32, 64, 128, 0x1b, 0x36};
    int span = rounds == MAX_ROUNDS ? 2 : 1;
    UNROLLED
    for (int i = span; i <= rounds; i++) {
        bool rotate = i % span == 0;
        keys[i] = next_round_key(keys[i - span], keys[i - 1], rotate,
                                 rotate ? constants[i / span - 1] : 0);
    }
}

/* One block in each lane, under that lane's key. */
VECTOR_INLINE vector encrypt_lanes(const vector *keys, int rounds, vector blocks)
{
    blocks ^= keys[0];
    UNROLLED
    for (int i = 1; i < rounds; i++)
        blocks = _mm512_aesenc_epi128(blocks, keys[i]);
    return _mm512_aesenclast_epi128(blocks, keys[rounds]);
}

/* GHASH is computed as POLYVAL (RFC 8452, appendix A): on byte-reversed blocks, with a key that is
 * multiplied by x, and with Montgomery's reduction. */

VECTOR_INLINE vector polynomial(void)
{
    return _mm512_set4_epi32((int)0xc2000000, 0, 0, 1);
}

VECTOR_INLINE vector times_x(vector v)
{
    vector overflow = _mm512_srai_epi32(_mm512_shuffle_epi32(v, _MM_PERM_DDDD), 31);
    vector carry = _mm512_bslli_epi128(_mm512_srli_epi64(v, 63), 8);
    return xor3(_mm512_slli_epi64(v, 1), carry, overflow & polynomial());
}

/* A sum of products, not yet reduced, in Karatsuba's three parts. */
struct products {
    vector low, middle, high;
};

VECTOR_INLINE vector fold_halves(vector v)
{
    return v ^ swap_halves(v);
}

VECTOR_INLINE struct products product(vector a, vector b, vector b_folded)
{
    return (struct products){.low = _mm512_clmulepi64_epi128(a, b, 0x00),
                             .high = _mm512_clmulepi64_epi128(a, b, 0x11),
                             .middle = _mm512_clmulepi64_epi128(fold_halves(a), b_folded, 0x00)};
}

VECTOR_INLINE void add_products(struct products *sum, struct products a, struct products b)
{
    sum->low = xor3(sum->low, a.low, b.low);
    sum->high = xor3(sum->high, a.high, b.high);
    sum->middle = xor3(sum->middle, a.middle, b.middle);
    /* Or the compiler saves all the additions for last, and runs out of registers. */
    __asm__ volatile("" : "+v"(sum->low), "+v"(sum->middle), "+v"(sum->high));
}

VECTOR_INLINE vector reduce(struct products sum)
{
    vector middle = xor3(xor3(sum.middle, sum.low, sum.high), swap_halves(sum.low),
                         _mm512_clmulepi64_epi128(sum.low, polynomial(), 0x10));
    return xor3(sum.high, swap_halves(middle),
                _mm512_clmulepi64_epi128(middle, polynomial(), 0x10));
}

VECTOR_INLINE vector multiply(vector a, vector b)
{
    return reduce(product(a, b, fold_halves(b)));
}

VECTOR_INLINE __m128i add_lanes(vector v)
{
    __m256i half = _mm512_castsi512_si256(v) ^ _mm512_extracti64x4_epi64(v, 1);
    return _mm256_castsi256_si128(half) ^ _mm256_extracti128_si256(half, 1);
}

#endif
