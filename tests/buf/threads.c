/* Buffers and pools used from several threads at once. */
#include "support/buffers.h"

enum {
    THREADS = 4,
    ROUNDS = 20000
};

static void run_on_threads(task_fn *fn, void *arg)
{
    pthread_t threads[THREADS];

    for (size_t i = 0; i < THREADS; i++)
        threads[i] = thread_start(fn, arg);
    for (size_t i = 0; i < THREADS; i++)
        thread_join(threads[i]);
}

/* Gives up the reference that it was started with. */
static void slice_and_drop(void *buf)
{
    for (int round = 0; round < ROUNDS; round++) {
        ferry_buf *slice = NULL;

        assert_ok(ferry_buf_slice(&slice, buf, 0, 64));
        assert_buf(slice, 64, 1);
        ferry_buf_unref(slice);
    }
    ferry_buf_unref(buf);
}

TEST(whichever_thread_is_last_frees_a_buffer)
{
    ferry_buf *buf = pattern_buf(KIB, 1, NULL);

    for (size_t i = 1; i < THREADS; i++)
        ferry_buf_ref(buf);
    run_on_threads(slice_and_drop, buf);
    assert_int_equal(count_mappings(), 0);
}

static _Atomic(ferry_buf *) mailbox;
static atomic_uint next_seed;

/* Each buffer is usually freed by another thread than took it. Its size is its seed. */
static void take_and_trade(void *pool)
{
    uint64_t random = next_seed++;

    for (int round = 0; round < ROUNDS; round++) {
        size_t size = random_size(&random, 13);
        ferry_buf *traded = atomic_exchange(&mailbox, pattern_pooled(pool, size, size));

        assert_pattern(ferry_buf_data(traded), ferry_buf_size(traded), ferry_buf_size(traded));
        ferry_buf_unref(traded);
        if (round % 1000 == 0) {
            ferry_pool_trim(pool);
            assert_in_range(describe_pool(pool).in_use, 1, THREADS + 1);
        }
    }
}

TEST(threads_share_a_pool)
{
    ferry_pool *pool = pool_with(NULL);

    mailbox = pattern_pooled(pool, 1, 1);
    run_on_threads(take_and_trade, pool);
    assert_int_equal(describe_pool(pool).in_use, 1);
    ferry_pool_close(pool);
    ferry_buf_unref(mailbox);
}
