/* Small messages to a peer that is awake need neither the heap nor the kernel. */
#include "chan/peers.h"
#include "support/allocations.h"
#include "support/seccomp.h"

/* Many laps of the ring, both ways, with and without a buffer that the peer has seen before. */
static void exchange_small_messages(chan_pair pair, ferry_buf *buf)
{
    uint64_t random = 1;
    ferry_msg msg;

    for (uint64_t i = 0; i < 50000; i++) {
        size_t len = random_size(&random, 12);

        send_number(pair.tx, 0, FERRY_MORE);
        send_number(pair.tx, 1, FERRY_RECALLABLE);
        send_buf(pair.tx, buf);
        expect_numbers(pair.rx, 2);
        assert_ok(ferry_chan_recv(pair.rx, &msg, PATIENCE));
        assert_buf(msg.bufs[0], 64, 1);
        ferry_chan_release(pair.rx, &msg);
        expect_nothing(pair.rx);
        send_pattern(pair.rx, len, i);
        expect_pattern(pair.tx, len, i);
    }
}

TEST(small_messages_allocate_nothing)
{
    require_plain_build();
    chan_pair pair = pair_open(NULL);
    size_t before = count_allocations();
    ferry_buf *buf = pattern_buf(64, 1, NULL);

    assert_true(count_allocations() > before); /* so the counter sees the library's */
    exchange_small_messages(pair, buf);
    before = count_allocations();
    exchange_small_messages(pair, buf);
    assert_int_equal(count_allocations(), before);
    ferry_buf_unref(buf);
    pair_close(pair);
}

static void exchange_without_the_kernel(void *unused)
{
    (void)unused;
    chan_pair pair = pair_open(NULL);
    ferry_buf *buf = pattern_buf(64, 1, NULL);

    exchange_small_messages(pair, buf);
    if (!forbid_system_calls())
        skip_because(NO_SECCOMP);
    exchange_small_messages(pair, buf);
    syscall(SYS_exit_group, EXIT_SUCCESS);
}

TEST(small_messages_make_no_system_call)
{
    require_plain_build();
    child_run(exchange_without_the_kernel, NULL);
}
