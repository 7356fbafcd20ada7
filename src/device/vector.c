#include "device/vector.h"

#include <stdalign.h>

#define STORE_AS(type, window, src)                                                                \
    do {                                                                                           \
        type value_;                                                                               \
        memcpy(&value_, src, sizeof value_);                                                       \
        *(volatile __typeof__(value_) *)(void *)(window) = value_;                                 \
    } while (0)

static bool always(void)
{
    return true;
}

static void store_words(char *window, const char *src, size_t len)
{
    for (size_t at = 0; at < len; at += 8)
        STORE_AS(uint64_t, window + at, src + at);
}

static void load_words(char *dst, const char *window, size_t len)
{
    for (size_t at = 0; at < len; at += 8) {
        uint64_t word = *(const volatile uint64_t *)(const void *)(window + at);
        memcpy(dst + at, &word, sizeof word);
    }
}

#if defined(__x86_64__)
#include <immintrin.h>

/* The loops for one instruction set, from its vector type and its intrinsics' prefix and suffix. */
#define STREAMING(name, feature, vector, mm, si)                                                   \
    static bool has_##name(void)                                                                   \
    {                                                                                              \
        return __builtin_cpu_supports(feature);                                                    \
    }                                                                                              \
    __attribute__((target(feature))) static void store_##name(char *window, const char *src,       \
                                                              size_t len)                          \
    {                                                                                              \
        for (size_t at = 0; at < len; at += sizeof(vector))                                        \
            mm##_stream_##si((void *)(window + at), mm##_loadu_##si((const void *)(src + at)));    \
    }                                                                                              \
    __attribute__((target(feature))) static void load_##name(char *dst, const char *window,        \
                                                             size_t len)                           \
    {                                                                                              \
        for (size_t at = 0; at < len; at += sizeof(vector))                                        \
            mm##_storeu_##si((void *)(dst + at), mm##_stream_load_##si((void *)(window + at)));    \
    }

STREAMING(avx512, "avx512f", __m512i, _mm512, si512)
STREAMING(avx2, "avx2", __m256i, _mm256, si256)
STREAMING(sse41, "sse4.1", __m128i, _mm, si128)

#define fence_stores() _mm_sfence()
/* Streaming loads are weakly ordered, and may be served from an earlier one's line. */
#define fence_loads() _mm_mfence()
#else
/* The device is outside the inner shareable domain that C's fences cover. */
#define fence_stores() __asm__ volatile("dsb st" ::: "memory")
#define fence_loads() __asm__ volatile("dmb sy" ::: "memory")
#endif

const struct vectors ferry__all_vectors[] = {
#if defined(__x86_64__)
    {"AVX-512", has_avx512, store_avx512, load_avx512}, {"AVX2", has_avx2, store_avx2, load_avx2},
    {"SSE4.1", has_sse41, store_sse41, load_sse41},
#endif
    {"64-bit", always, store_words, load_words},        {0},
};

const struct vectors *ferry__vectors(void)
{
    const struct vectors *vectors = ferry__all_vectors;
    while (!vectors->usable())
        vectors++;
    return vectors;
}

void ferry__window_fence(void)
{
    fence_stores();
}

/* Each store is as wide as its address allows, so an aligned word is never torn. */
static void store_pieces(char *window, const char *src, size_t len)
{
    for (size_t step; len; window += step, src += step, len -= step) {
        step = (size_t)1 << __builtin_ctzll((uintptr_t)window | 8);
        while (step > len)
            step /= 2;
        if (step == 8)
            STORE_AS(uint64_t, window, src);
        else if (step == 4)
            STORE_AS(uint32_t, window, src);
        else if (step == 2)
            STORE_AS(uint16_t, window, src);
        else
            STORE_AS(uint8_t, window, src);
    }
}

/* A range as a part of a cache line, whole lines, and a part of another. */
struct cut {
    size_t head, body, tail;
};

static struct cut cut_at_lines(const char *window, size_t len)
{
    size_t head = min_u64(-(uintptr_t)window % CACHE_LINE, len);
    size_t tail = (len - head) % CACHE_LINE;
    return (struct cut){head, len - head - tail, tail};
}

void ferry__window_store(const struct vectors *vectors, char *window, const void *src, size_t len)
{
    struct cut cut = cut_at_lines(window, len);
    store_pieces(window, src, cut.head);
    if (cut.body)
        vectors->store(window + cut.head, (const char *)src + cut.head, cut.body);
    store_pieces(window + len - cut.tail, (const char *)src + len - cut.tail, cut.tail);
    fence_stores();
}

/* A whole line costs no more than a byte, and much less than two loads. */
static void load_part(const struct vectors *vectors, char *dst, const char *window, size_t len)
{
    alignas(CACHE_LINE) char line[CACHE_LINE];
    size_t unit = (uintptr_t)window % 8 + len <= 8 ? 8 : CACHE_LINE;
    size_t skipped = (uintptr_t)window % unit;
    (unit == 8 ? load_words : vectors->load)(line, window - skipped, unit);
    memcpy(dst, line + skipped, len);
}

void ferry__window_load(const struct vectors *vectors, void *dst, const char *window, size_t len)
{
    struct cut cut = cut_at_lines(window, len);
    fence_loads();
    if (cut.head)
        load_part(vectors, dst, window, cut.head);
    if (cut.body)
        vectors->load((char *)dst + cut.head, window + cut.head, cut.body);
    if (cut.tail)
        load_part(vectors, (char *)dst + len - cut.tail, window + len - cut.tail, cut.tail);
    fence_loads();
}
