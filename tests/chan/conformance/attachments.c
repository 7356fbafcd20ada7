/* Buffers on messages: what holds whether a transport shares or copies them. */
#include "chan/peers.h"

#include <sys/mman.h>

TEST(every_kind_of_buffer_comes_back_from_another_process)
{
    static char private_memory[5000];
    peer other = peer_start(echo, NULL);
    ferry_pool *pool = pool_with(NULL);
    ferry_buf *whole = pattern_buf(64 * KIB, 0, NULL);
    ferry_buf *bufs[] = {
        pattern_buf(5000, 0, NULL),
        pattern_buf(5000, 1, READ_ONLY),
        pattern_pooled(pool, 5000, 2),
        buf_adopting(pattern_memfd(5000, 3, MFD_ALLOW_SEALING), NULL),
        buf_adopting(pattern_file(5000, 4), NULL),
        NULL,
        NULL,
    };
    ferry_msg msg;

    assert_ok(ferry_buf_wrap(&bufs[5], private_memory, 5000, NULL));
    assert_ok(ferry_buf_slice(&bufs[6], whole, 12345, 5000));
    pattern_fill(ferry_buf_data(bufs[5]), 5000, 5);
    pattern_fill(ferry_buf_data(bufs[6]), 5000, 6);
    assert_ok(ferry_chan_send_bufs(other.chan, "hello", 6, bufs, COUNT_OF(bufs), 0, PATIENCE));
    for (size_t i = 0; i < COUNT_OF(bufs); i++)
        ferry_buf_unref(bufs[i]);
    ferry_buf_unref(whole);
    ferry_pool_close(pool);

    assert_ok(ferry_chan_recv(other.chan, &msg, PATIENCE));
    assert_string_equal(msg.data, "hello");
    assert_int_equal(msg.nbufs, COUNT_OF(bufs));
    for (size_t i = 0; i < msg.nbufs; i++)
        assert_buf(msg.bufs[i], 5000, i);
    ferry_chan_release(other.chan, &msg);
    peer_finish(other);
}

TEST(a_message_of_any_size_carries_up_to_the_most_buffers)
{
    static const size_t sizes[] = {0, 4 * KIB, MIB};
    static char data[MIB];
    chan_pair pair = pair_open(SMALL_RING);
    ferry_buf *bufs[FERRY_MAX_BUFS + 1];
    ferry_msg msg;

    pattern_fill(data, MIB, 1);
    for (size_t i = 0; i < COUNT_OF(bufs); i++)
        bufs[i] = pattern_buf(i, i, NULL);
    assert_error(ferry_chan_send_bufs(pair.tx, "", 0, bufs, COUNT_OF(bufs), 0, 0), -E2BIG, "64");
    for (size_t round = 0; round < 4 * COUNT_OF(sizes); round++) {
        size_t len = sizes[round % COUNT_OF(sizes)];

        assert_ok(ferry_chan_send_bufs(pair.tx, data, len, bufs, FERRY_MAX_BUFS, 0, PATIENCE));
        assert_ok(ferry_chan_recv(pair.rx, &msg, PATIENCE));
        assert_int_equal(msg.len, len);
        assert_pattern(msg.data, len, 1);
        assert_int_equal(msg.nbufs, FERRY_MAX_BUFS);
        for (size_t i = 0; i < msg.nbufs; i++)
            assert_buf(msg.bufs[i], i, i);
        ferry_chan_release(pair.rx, &msg);
    }
    for (size_t i = 0; i < COUNT_OF(bufs); i++)
        ferry_buf_unref(bufs[i]);
    pair_close(pair);
}

TEST(one_buffer_may_be_attached_twice)
{
    chan_pair pair = pair_open(NULL);
    ferry_buf *buf = pattern_buf(KIB, 1, NULL);
    ferry_msg msg;

    assert_ok(ferry_chan_send_bufs(pair.tx, NULL, 0, (ferry_buf *[]){buf, buf}, 2, 0, PATIENCE));
    ferry_buf_unref(buf);
    assert_ok(ferry_chan_recv(pair.rx, &msg, PATIENCE));
    assert_int_equal(msg.nbufs, 2);
    assert_buf(msg.bufs[0], KIB, 1);
    assert_buf(msg.bufs[1], KIB, 1);
    ferry_chan_release(pair.rx, &msg);
    pair_close(pair);
}

TEST(a_buffer_may_be_dropped_between_reserve_and_commit)
{
    chan_pair pair = pair_open(NULL);
    ferry_buf *buf = pattern_buf(KIB, 1, NULL);
    void *slot = NULL;

    assert_ok(ferry_chan_reserve_bufs(pair.tx, 100, &buf, 1, &slot, PATIENCE));
    ferry_buf_unref(buf);
    assert_ok(ferry_chan_commit(pair.tx, 0, 0));
    expect_buf(pair.rx, KIB, 1);
    pair_close(pair);
}

TEST(an_abandoned_reservation_lets_go_of_its_buffers)
{
    chan_pair pair = pair_open(NULL);
    ferry_pool *pool = pool_with(NULL);
    void *slot = NULL;

    for (int round = 0; round < 1000; round++) {
        ferry_buf *bufs[] = {pattern_pooled(pool, KIB, 1), pattern_buf(KIB, 2, NULL)};

        assert_ok(ferry_chan_reserve_bufs(pair.tx, 8, bufs, 2, &slot, PATIENCE));
        ferry_buf_unref(bufs[0]);
        ferry_buf_unref(bufs[1]);
        expect_nothing(pair.rx);
    }
    send_pattern(pair.tx, 8, 3);
    expect_pattern(pair.rx, 8, 3);
    assert_int_equal(describe_pool(pool).in_use, 0);
    ferry_pool_close(pool);
    pair_close(pair);
}

TEST(wrapped_memory_is_copied_when_it_is_sent_and_the_channel_says_so)
{
    char memory[100];
    chan_pair pair = pair_open(NULL);
    ferry_buf *buf = NULL;

    pattern_fill(memory, sizeof memory, 1);
    assert_ok(ferry_buf_wrap(&buf, memory, sizeof memory, NULL));
    give_buf(pair.tx, buf);
    memset(memory, 0, sizeof memory);
    expect_buf(pair.rx, sizeof memory, 1);
    assert_int_equal(describe_chan(pair.tx).bufs_copied, 1);
    assert_non_null(describe_chan(pair.tx).why);
    pair_close(pair);
}

TEST(a_copy_that_is_kept_is_not_overwritten_by_later_ones)
{
    char memory[100];
    chan_pair pair = pair_open(NULL);
    ferry_buf *buf = NULL;
    ferry_buf *kept[500];

    assert_ok(ferry_buf_wrap(&buf, memory, sizeof memory, NULL));
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        pattern_fill(memory, sizeof memory, i);
        kept[i] = pass_buf(pair, buf);
    }
    pair_close(pair);
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        assert_buf(kept[i], sizeof memory, i);
        ferry_buf_unref(kept[i]);
    }
    ferry_buf_unref(buf);
}
