/* Pools within one process. */
#include "support/buffers.h"

TEST(a_pool_recycles_a_buffer_after_its_last_reference)
{
    ferry_pool *pool = pool_with(NULL);
    ferry_buf *buf = pattern_pooled(pool, 1000, 1);
    size_t bytes = describe_pool(pool).bytes;
    ferry_buf *slice = NULL;

    assert_true(bytes >= 1000);
    assert_ok(ferry_buf_slice(&slice, buf, 10, 10));
    ferry_buf_unref(buf);
    assert_int_equal(describe_pool(pool).in_use, 1);
    ferry_buf_unref(slice);
    assert_int_equal(describe_pool(pool).in_use, 0);

    for (int round = 0; round < 100000; round++) {
        assert_ok(ferry_pool_get(pool, 1000, &buf));
        ferry_buf_unref(buf);
    }
    assert_int_equal(describe_pool(pool).bytes, bytes);
    ferry_pool_close(pool);
}

TEST(buffers_of_any_size_are_aligned_and_never_overlap)
{
    struct {
        ferry_buf *buf;
        size_t size;
        uint64_t seed;
    } slots[200] = {0};
    ferry_pool *pool = pool_with(NULL);
    uint64_t random = 1;
    size_t in_use = 0;

    for (int round = 0; round < 10000; round++) {
        size_t i = random_below(&random, COUNT_OF(slots));

        if (slots[i].buf) {
            assert_buf(slots[i].buf, slots[i].size, slots[i].seed);
            ferry_buf_unref(slots[i].buf);
            slots[i].buf = NULL;
            in_use--;
        } else {
            slots[i].size = random_size(&random, 21);
            slots[i].seed = random_next(&random);
            slots[i].buf = pattern_pooled(pool, slots[i].size, slots[i].seed);
            assert_int_equal((uintptr_t)ferry_buf_data(slots[i].buf) % 64, 0);
            in_use++;
        }
        if (round % 500 == 0)
            ferry_pool_trim(pool);
        assert_int_equal(describe_pool(pool).in_use, in_use);
    }
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        ferry_buf_unref(slots[i].buf);
    ferry_pool_close(pool);
}

/* Takes buffers of one size until the pool is full, then gives them all back. */
static size_t bytes_that_fit(ferry_pool *pool, size_t size, size_t limit)
{
    static ferry_buf *bufs[KIB + 1];
    size_t count = 0;
    int result = 0;

    while (count < COUNT_OF(bufs) && (result = ferry_pool_get(pool, size, &bufs[count])) == 0)
        count++;
    assert_error(result, -ENOBUFS, "limit");
    assert_true(describe_pool(pool).bytes <= limit);
    for (size_t i = 0; i < count; i++)
        ferry_buf_unref(bufs[i]);
    return count * size;
}

TEST(a_limit_is_kept_and_can_be_used_for_one_size_after_another)
{
    ferry_pool *pool = pool_with(&(ferry_pool_opts){.limit = 4 * MIB});

    assert_int_equal(bytes_that_fit(pool, 5 * MIB, 4 * MIB), 0);
    assert_in_range(bytes_that_fit(pool, 4 * KIB, 4 * MIB), 3 * MIB, 4 * MIB);
    assert_in_range(bytes_that_fit(pool, MIB, 4 * MIB), 3 * MIB, 4 * MIB);
    assert_in_range(bytes_that_fit(pool, 64 * KIB, 4 * MIB), 3 * MIB, 4 * MIB);
    ferry_pool_close(pool);
}

TEST(a_small_limit_still_holds_small_buffers)
{
    ferry_pool *pool = pool_with(&(ferry_pool_opts){.limit = 64 * KIB});

    assert_in_range(bytes_that_fit(pool, KIB, 64 * KIB), 48 * KIB, 64 * KIB);
    ferry_pool_close(pool);
}

TEST(trimming_returns_unused_memory_and_spares_the_rest)
{
    ferry_pool *pool = pool_with(NULL);
    ferry_buf *kept = pattern_pooled(pool, KIB, 1);
    size_t resident = resident_bytes();

    ferry_buf_unref(pattern_pooled(pool, 64 * MIB, 2));
    assert_true(describe_pool(pool).bytes >= 64 * MIB);
    ferry_pool_trim(pool);
    assert_true(describe_pool(pool).bytes < 16 * MIB);
    assert_true(resident_bytes() < resident + 16 * MIB);
    assert_buf(kept, KIB, 1);

    ferry_buf_unref(kept);
    ferry_pool_trim(pool);
    assert_int_equal(describe_pool(pool).bytes, 0);
    assert_int_equal(count_mappings(), 0);
    ferry_pool_close(pool);
}

TEST(a_buffer_outlives_its_pool)
{
    ferry_pool *pool = pool_with(NULL);
    ferry_buf *buf = pattern_pooled(pool, KIB, 1);

    ferry_pool_close(pool);
    assert_buf(buf, KIB, 1);
    ferry_buf_unref(buf);
}

TEST(a_pooled_buffer_describes_its_pools_options)
{
    for (int options = 0; options < 4; options++) {
        ferry_pool_opts opts = {.any_peer = options & 1, .read_only = options & 2};
        ferry_pool *pool = pool_with(&opts);
        ferry_buf *buf = pattern_pooled(pool, 100, 1);
        ferry_buf_info info = describe_buf(buf);

        assert_int_equal(info.size, 100);
        assert_true(info.writable);
        assert_int_equal(info.peers_read_only, opts.read_only);
        assert_int_equal(info.sharing, opts.any_peer ? FERRY_SHARED : FERRY_SHARED_ONCE);
        if (!opts.read_only)
            assert_error(ferry_buf_seal(buf), -ENOTSUP, "pool");
        ferry_buf_unref(buf);
        ferry_pool_close(pool);
    }
}

TEST(a_pool_on_an_unknown_device_is_refused)
{
    ferry_pool *pool = NULL;

    assert_error(ferry_pool_open(&pool, &(ferry_pool_opts){.device = "loom:0"}), -ENODEV, "loom:0");
    assert_null(pool);
}

static void use_inherited_pool(void *pool)
{
    ferry_buf *buf = NULL;

    assert_error(ferry_pool_get(pool, KIB, &buf), -EBADF, "fork");
    ferry_pool_trim(pool);
    ferry_pool_close(pool);
}

TEST(a_forked_child_cannot_take_from_its_parents_pool)
{
    ferry_pool *pool = pool_with(NULL);
    ferry_buf *buf = pattern_pooled(pool, KIB, 1);

    child_run(use_inherited_pool, pool);
    assert_buf(buf, KIB, 1);
    ferry_buf_unref(buf);
    ferry_pool_close(pool);
}
