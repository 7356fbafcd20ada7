/* The back end for AVX-512 with VAES.
 *
 * With a key for each page, setting up costs as much as a good part of the page. So four pages are
 * set up at once, a lane each, and then each in turn has the whole width. Setting up is mostly
 * waiting for results, so it is done in stages between the pages of the four before.
 *
 * A page's hash is four interleaved sums, a lane each. Adding a vector of blocks multiplies them
 * all by H^4, and only at the end are they weighed by H^4, H^3, H^2 and H and added up. */
#include "pages/backend.h"

#if defined(__x86_64__)

#include "pages/vaes_math.h"

#include <cpuid.h>

#define WIDTH 8 /* vectors in one step of the main loop */
#define STEP (WIDTH * sizeof(vector))
#define RED_ZONE 128 /* what a function may use below its stack pointer */

/* What four pages need, a lane each. */
struct group {
    vector keys[MAX_ROUNDS + 1];
    vector ivs;
    vector masks;         /* of the tags */
    vector powers[LANES]; /* H, H^2, H^3, H^4 */
    vector leaps[WIDTH];  /* H^4, H^8, H^12... */
    vector folded_leaps[WIDTH];
};

struct page {
    const char *lane; /* its group, moved up by its lane's offset: see `own` */
    const unsigned char *in;
    unsigned char *out;
    size_t len;
    const unsigned char *ahead; /* input to fetch meanwhile */
    bool streams;
};

/* A page's lane of a member of its group, and the same in every lane. */
#define own(page, member) (*(const __m128i *)((page)->lane + offsetof(struct group, member)))
#define spread(page, member) _mm512_broadcast_i32x4(own(page, member))

/* A short group repeats its last page. */
VECTOR_INLINE vector load_lanes(const struct job *job, enum column_name name, size_t first,
                                size_t end, size_t offset, __mmask16 bytes)
{
    __m128i items[LANES];
    UNROLLED
    for (size_t i = 0; i < LANES; i++)
        items[i] =
            _mm_maskz_loadu_epi8(bytes, job_item(job, name, min_u64(first + i, end - 1)) + offset);
    return gather(items[0], items[1], items[2], items[3]);
}

VECTOR_INLINE __mmask64 first_bytes(size_t len)
{
    return _bzhi_u64(UINT64_MAX, len);
}

/* One of the LANES stages that set up the group of the pages from `first`. */
VECTOR_INLINE void prepare(struct group *group, unsigned stage, const struct job *job, size_t first,
                           size_t end, int rounds)
{
    vector *keys = group->keys, *powers = group->powers, *leaps = group->leaps;
    if (stage == 0) {
        keys[0] = load_lanes(job, KEYS, first, end, 0, first_bytes(16));
        if (rounds == MAX_ROUNDS)
            keys[1] = load_lanes(job, KEYS, first, end, 16, first_bytes(16));
        group->ivs = load_lanes(job, IVS, first, end, 0, first_bytes(FERRY_IV_LEN));
        expand_keys(keys, rounds);
    } else if (job->op < FERRY_PAGES_SEAL) {
        return;
    } else if (stage == 1) {
        vector first_counters = group->ivs | _mm512_set4_epi32(1 << 24, 0, 0, 0);
        group->masks = encrypt_lanes(keys, rounds, first_counters);
        powers[0] = times_x(reverse_bytes(encrypt_lanes(keys, rounds, _mm512_setzero_si512())));
    } else if (stage == 2) {
        UNROLLED
        for (int i = 1; i < LANES; i++)
            powers[i] = multiply(powers[i / 2], powers[(i - 1) / 2]);
        leaps[0] = powers[LANES - 1];
    } else {
        UNROLLED
        for (int i = 0; i < WIDTH; i++) {
            if (i)
                leaps[i] = multiply(leaps[i / 2], leaps[(i - 1) / 2]);
            group->folded_leaps[i] = fold_halves(leaps[i]);
        }
    }
}

/* Adds from 1 to 64 bytes, which are followed by zeros. */
VECTOR_INLINE vector hash_vector(const struct page *page, vector hash, vector data, size_t len)
{
    size_t blocks = (len + 15) / 16;
    __mmask8 last_lanes = 0xff << 2 * (LANES - blocks);
    return multiply(hash, spread(page, powers[blocks - 1])) ^
           _mm512_maskz_expand_epi64(last_lanes, reverse_bytes(data));
}

/* Two of the WIDTH products that add a step's data, all but its last vector, to the hash. The old
 * hash comes last, since it may not be ready yet. */
VECTOR_INLINE void hash_pair(const struct page *page, struct products *sum, vector hash,
                             const vector *data, int i)
{
    bool last = i + 2 == WIDTH;
    int leap = WIDTH - 2 - i, next = last ? WIDTH - 1 : leap - 1;
    add_products(sum,
                 product(reverse_bytes(data[i]), spread(page, leaps[leap]),
                         spread(page, folded_leaps[leap])),
                 product(last ? hash : reverse_bytes(data[i + 1]), spread(page, leaps[next]),
                         spread(page, folded_leaps[next])));
}

VECTOR_INLINE vector hash_step(const struct page *page, vector hash, const vector *data)
{
    struct products sum = {0};
    UNROLLED
    for (int i = 0; i < WIDTH; i += 2)
        hash_pair(page, &sum, hash, data, i);
    return reduce(sum) ^ reverse_bytes(data[WIDTH - 1]);
}

/* Counters are kept byte-reversed, where they can be added to. */
VECTOR_INLINE vector advance(vector counters, int blocks)
{
    return _mm512_add_epi32(counters, _mm512_set4_epi32(0, 0, 0, blocks));
}

/* Round 0 of the next `width` vectors. A step counts from 32n + 2 to 32n + 33, so all but its last
 * vector differ from 32n + 30 in the five low bits alone, and cost one XOR each. */
VECTOR_INLINE void start_blocks(const struct page *page, vector *counters, vector *blocks,
                                int width)
{
    vector last = reverse_bytes(advance(*counters, (width - 1) * LANES)) ^ spread(page, keys[0]);
    vector thirty = _mm512_shuffle_i32x4(last, last, 0);
    UNROLLED
    for (long long i = 0, n = 2; i < width - 1; i++, n += LANES)
        blocks[i] = thirty ^ _mm512_set_epi64(((n + 3) ^ 30) << 56, 0, ((n + 2) ^ 30) << 56, 0,
                                              ((n + 1) ^ 30) << 56, 0, (n ^ 30) << 56, 0);
    blocks[width - 1] = last;
    *counters = advance(*counters, width * LANES);
}

/* Makes `width` vectors of keystream. Between the rounds it adds `data`, if any, to the hash, which
 * keeps the AES units and the multiplier busy together. */
VECTOR_INLINE void make_keystream(const struct page *page, int rounds, vector *counters,
                                  vector *stream, int width, vector *hash, const vector *data)
{
    struct products sum = {0};
    int pace = rounds == MAX_ROUNDS ? 3 : 2; /* rounds to a pair of products */
    start_blocks(page, counters, stream, width);
    UNROLLED
    for (int round = 1; round <= rounds; round++) {
        vector key = spread(page, keys[round]);
        UNROLLED
        for (int i = 0; i < width; i++) {
            if (round < rounds)
                stream[i] = _mm512_aesenc_epi128(stream[i], key);
            else
                stream[i] = _mm512_aesenclast_epi128(stream[i], key);
        }
        int part = (round - 1) % pace ? -1 : (round - 1) / pace * 2;
        if (data && part == WIDTH)
            *hash = reduce(sum) ^ reverse_bytes(data[WIDTH - 1]);
        else if (data && part >= 0)
            hash_pair(page, &sum, *hash, data, part);
    }
}

VECTOR_INLINE void load_step(const struct page *page, size_t at, vector *data)
{
    UNROLLED
    for (int i = 0; i < WIDTH; i++) {
        data[i] = _mm512_loadu_si512(page->in + at + i * sizeof(vector));
        __builtin_prefetch(page->ahead + at + i * sizeof(vector));
    }
}

VECTOR_INLINE void store_step(const struct page *page, size_t at, const vector *data)
{
    if (page->streams) {
        UNROLLED
        for (int i = 0; i < WIDTH; i++)
            _mm512_stream_si512((void *)(page->out + at + i * sizeof(vector)), data[i]);
    } else {
        UNROLLED
        for (int i = 0; i < WIDTH; i++)
            _mm512_storeu_si512(page->out + at + i * sizeof(vector), data[i]);
    }
}

/* Writes the page's output, and gives `hash` with its ciphertext added. Each byte of input is read
 * once and no output is read back, so what is hashed is what was used, whoever shares
 * the memory. */
VECTOR_INLINE vector crypt_page(const struct page *page, ferry_pages_op op, int rounds, vector hash)
{
    vector counters = reverse_bytes(spread(page, ivs)) | _mm512_set_epi64(0, 5, 0, 4, 0, 3, 0, 2);
    vector stream[WIDTH], data[WIDTH] = {0};
    size_t at = 0;

    for (; page->len - at >= STEP; at += STEP) {
        /* Opening hashes this step's input, and sealing the output of the step before. */
        if (op == FERRY_PAGES_OPEN)
            load_step(page, at, data);
        if (op == FERRY_PAGES_OPEN || (op == FERRY_PAGES_SEAL && at))
            make_keystream(page, rounds, &counters, stream, WIDTH, &hash, data);
        else
            make_keystream(page, rounds, &counters, stream, WIDTH, NULL, NULL);
        if (op == FERRY_PAGES_XOR || op == FERRY_PAGES_SEAL)
            load_step(page, at, data);
        UNROLLED
        for (int i = 0; i < WIDTH; i++)
            data[i] = stream[i] ^ (op == FERRY_PAGES_KEYSTREAM ? _mm512_setzero_si512() : data[i]);
        store_step(page, at, data);
    }
    if (op == FERRY_PAGES_SEAL && at)
        hash = hash_step(page, hash, data);

    for (; at < page->len; at += sizeof(vector)) {
        size_t len = min_u64(page->len - at, sizeof(vector));
        __mmask64 bytes = first_bytes(len);
        vector in = {0};
        if (op != FERRY_PAGES_KEYSTREAM)
            in = _mm512_maskz_loadu_epi8(bytes, page->in + at);
        make_keystream(page, rounds, &counters, stream, 1, NULL, NULL);
        vector out = _mm512_maskz_mov_epi8(bytes, in ^ stream[0]);
        _mm512_mask_storeu_epi8(page->out + at, bytes, out);
        if (op >= FERRY_PAGES_SEAL)
            hash = hash_vector(page, hash, op == FERRY_PAGES_SEAL ? out : in, len);
    }
    return hash;
}

VECTOR_INLINE vector hash_aad(const struct page *page, const unsigned char *aad, size_t aad_len)
{
    vector hash = _mm512_setzero_si512();
    for (size_t at = 0; at < aad_len; at += sizeof(vector)) {
        size_t len = min_u64(aad_len - at, sizeof(vector));
        hash = hash_vector(page, hash, _mm512_maskz_loadu_epi8(first_bytes(len), aad + at), len);
    }
    return hash;
}

VECTOR_INLINE __m128i make_tag(const struct page *page, vector hash, size_t aad_len)
{
    vector lengths = _mm512_set_epi64(aad_len * 8, page->len * 8, 0, 0, 0, 0, 0, 0);
    hash = multiply(hash, spread(page, powers[0])) ^ lengths;
    hash = multiply(hash, gather(own(page, powers[3]), own(page, powers[2]), own(page, powers[1]),
                                 own(page, powers[0])));
    return add_lanes(reverse_bytes(hash)) ^ own(page, masks);
}

/* Takes back the plaintext of a page that failed to open. */
VECTOR_INLINE void withdraw(const struct page *page, int rounds)
{
    if (page->in == page->out)
        crypt_page(page, FERRY_PAGES_XOR, rounds, _mm512_setzero_si512());
    else
        memset(page->out, 0, page->len);
}

/* Gives 1 for a page that failed to open. */
VECTOR_INLINE int run_page(const struct job *job, size_t index, const struct page *page, int rounds)
{
    vector hash = hash_aad(page, job_item(job, AAD, index), job->aad_len);
    if (job->op == FERRY_PAGES_KEYSTREAM) {
        crypt_page(page, FERRY_PAGES_KEYSTREAM, rounds, hash);
    } else if (job->op == FERRY_PAGES_XOR) {
        crypt_page(page, FERRY_PAGES_XOR, rounds, hash);
    } else if (job->op == FERRY_PAGES_SEAL) {
        hash = crypt_page(page, FERRY_PAGES_SEAL, rounds, hash);
        _mm_storeu_si128((void *)job_tag(job, index), make_tag(page, hash, job->aad_len));
    } else {
        hash = crypt_page(page, FERRY_PAGES_OPEN, rounds, hash);
        __m128i difference =
            make_tag(page, hash, job->aad_len) ^ _mm_loadu_si128((void *)job_tag(job, index));
        bool opened = _mm_testz_si128(difference, difference);
        if (unlikely(!opened))
            withdraw(page, rounds);
        return job_report(job, index, opened);
    }
    return 0;
}

VECTOR_INLINE int64_t run_groups_of(const struct job *job, size_t first, size_t end, int rounds)
{
    struct group groups[2];
    int64_t failures = 0;

    for (unsigned stage = 0; stage < LANES; stage++)
        prepare(&groups[0], stage, job, first, end, rounds);
    for (size_t index = first; index < end; index++) {
        size_t lane = (index - first) % LANES, turn = (index - first) / LANES % 2;
        size_t next_group = index - lane + LANES;
        if (next_group < end)
            prepare(&groups[!turn], lane, job, next_group, end, rounds);

        struct page page = {.lane = (const char *)&groups[turn] + lane * sizeof(__m128i),
                            .in = job_item(job, IN, index),
                            .out = job_item(job, OUT, index),
                            .len = job_page_len(job, index),
                            .ahead = job_item(job, IN, min_u64(index + 1, end - 1))};
        page.streams = job->streams && (uintptr_t)page.out % sizeof(vector) == 0;
        if (page.streams) /* for its address's translation, which a streaming store would
                           * wait for */
            __builtin_prefetch(job_item(job, OUT, min_u64(index + 2, end - 1)), 0, 0);
        failures += run_page(job, index, &page, rounds);
    }
    if (job->streams)
        _mm_sfence();
    return failures;
}

VECTOR_INLINE uintptr_t stack_pointer(void)
{
    uintptr_t pointer;
    __asm__ volatile("mov %%rsp, %0" : "=r"(pointer));
    return pointer;
}

static NOINLINE VECTOR_CODE int64_t run_groups(const struct job *job, size_t first, size_t end,
                                               uintptr_t *deepest)
{
    int64_t failures = job->key_len == 16 ? run_groups_of(job, first, end, 10)
                                          : run_groups_of(job, first, end, MAX_ROUNDS);
    *deepest = stack_pointer() - RED_ZONE;
    return failures;
}

/* Clears the registers, and the stack where run_groups had its groups and its spills. */
static NOINLINE VECTOR_CODE void wipe(uintptr_t deepest)
{
    unsigned char stack[(uintptr_t)__builtin_frame_address(0) - deepest];
    __asm__ volatile("vzeroall\n"
                     ".irp n,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                     "vpxord %xmm\\n, %xmm\\n, %xmm\\n\n"
                     ".endr");
    explicit_bzero(stack, sizeof stack);
}

static int64_t run(const struct job *job, size_t first, size_t end)
{
    uintptr_t deepest;
    int64_t failures = run_groups(job, first, end, &deepest);
    wipe(deepest);
    return failures;
}

static const char *why_not(void)
{
    static _Atomic unsigned features; /* remembered, since a hypervisor traps CPUID */
    unsigned wanted = bit_VAES | bit_VPCLMULQDQ, found = load_relaxed(&features), other;
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl") ||
        !__builtin_cpu_supports("bmi2"))
        return "this CPU has no AVX-512";
    if (!found && __get_cpuid_count(7, 0, &other, &other, &found, &other))
        store_relaxed(&features, found);
    return (found & wanted) == wanted ? NULL : "this CPU has no vector AES (VAES and VPCLMULQDQ)";
}

const struct backend ferry__vaes_backend = {.name = "vaes", .why_not = why_not, .run = run};

#else

static const char *why_not(void)
{
    return "this CPU is not an x86-64";
}

const struct backend ferry__vaes_backend = {.name = "vaes", .why_not = why_not};

#endif
