/* Long runs that must not grow. */
#include "chan/peers.h"

enum {
    ONE_USE_BUFFERS = SANITIZED ? 50000 : 1000000,
    WARM_UP = 10000
};

/* Descriptors are held to a limit instead, which any leak of them would soon pass. */
static void repeat_in_flat_memory(ferry_chan *chan, void (*step)(ferry_chan *, uint64_t))
{
    size_t allowance = SANITIZED ? 24 * MIB : 2 * MIB;
    size_t resident = 0;

    for (uint64_t i = 0; i < ONE_USE_BUFFERS; i++) {
        step(chan, i);
        if (i == WARM_UP)
            resident = resident_bytes();
        if (i > WARM_UP && i % 5000 == 0) {
            assert_in_range(resident_bytes(), 0, resident + allowance);
            assert_in_range(count_mappings(), 0, 256);
        }
    }
}

static void send_a_new_buffer(ferry_chan *chan, uint64_t seed)
{
    give_buf(chan, pattern_buf(64, seed, NULL));
}

static void receive_a_buffer(ferry_chan *chan, uint64_t seed)
{
    expect_buf(chan, 64, seed);
}

static void receive_in_flat_memory(ferry_chan *chan)
{
    repeat_in_flat_memory(chan, receive_a_buffer);
}

TEST(a_million_one_use_buffers_leave_both_sides_flat)
{
    set_limit(RLIMIT_NOFILE, 1024);
    peer other = peer_start(receive_in_flat_memory, NULL);

    repeat_in_flat_memory(other.chan, send_a_new_buffer);
    peer_finish(other);
}

TEST(thousands_of_live_buffers_cross_one_channel_again_and_again)
{
    static ferry_buf *live[5000];

    require_descriptors(3 * COUNT_OF(live));
    peer other = peer_start(echo, NULL);

    for (size_t i = 0; i < 3 * COUNT_OF(live); i++) {
        size_t which = i % COUNT_OF(live);

        if (!live[which])
            live[which] = pattern_buf(64, which, NULL);
        assert_shared((chan_pair){other.chan, other.chan}, live[which], true);
    }
    peer_finish(other);
    for (size_t i = 0; i < COUNT_OF(live); i++)
        ferry_buf_unref(live[i]);
}

static ferry_pool *pool;

static void send_a_pooled_buffer(ferry_chan *chan, uint64_t seed)
{
    give_buf(chan, pattern_pooled(pool, 64, seed));
}

TEST(a_million_pooled_buffers_leave_both_sides_flat)
{
    peer other = peer_start(receive_in_flat_memory, SMALL_RING);

    pool = pool_with(NULL);
    repeat_in_flat_memory(other.chan, send_a_pooled_buffer);
    peer_finish(other);
    ferry_pool_close(pool);
}

enum {
    HELD_AT_ONCE = 50000,
    HELD_SIZE = 4096
};

static ferry_buf *held[HELD_AT_ONCE];

static void check_and_drop_all(void)
{
    for (size_t i = 0; i < HELD_AT_ONCE; i++) {
        assert_buf(held[i], HELD_SIZE, i);
        ferry_buf_unref(held[i]);
    }
}

static void hold_them_all(ferry_chan *chan)
{
    for (size_t i = 0; i < HELD_AT_ONCE; i++)
        held[i] = recv_buf(chan);
    check_and_drop_all();
    expect_end(chan, -EPIPE);
}

TEST(fifty_thousand_pooled_buffers_are_held_on_both_sides_with_256_descriptors)
{
    set_limit(RLIMIT_NOFILE, 256);
    peer other = peer_start(hold_them_all, NULL);

    pool = pool_with(NULL);
    for (size_t i = 0; i < HELD_AT_ONCE; i++) {
        held[i] = pattern_pooled(pool, HELD_SIZE, i);
        send_buf(other.chan, held[i]);
    }
    assert_int_equal(describe_chan(other.chan).bufs_copied, 0);
    assert_int_equal(describe_pool(pool).in_use, HELD_AT_ONCE);
    check_and_drop_all();
    assert_eventually(describe_pool(pool).in_use == 0);
    peer_finish(other);
    ferry_pool_close(pool);
}
