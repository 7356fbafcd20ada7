/* Which buffers a peer maps, and for how long. */
#include "chan/peers.h"

#include <sys/mman.h>

static void overwrite_what_arrives(ferry_chan *chan)
{
    ferry_buf *buf = recv_buf(chan);

    assert_buf(buf, MIB, 1);
    pattern_fill(ferry_buf_data(buf), MIB, 2);
    ferry_buf_unref(buf);
}

TEST(a_peer_writes_the_senders_own_memory)
{
    peer other = peer_start(overwrite_what_arrives, NULL);
    ferry_buf *buf = pattern_buf(MIB, 1, NULL);

    send_buf(other.chan, buf);
    assert_string_equal(describe_chan(other.chan).transport, "shm");
    assert_int_equal(describe_chan(other.chan).peer_pid, other.pid);
    assert_int_equal(describe_chan(other.chan).peer_uid, geteuid());
    assert_int_equal(describe_chan(other.chan).bufs_copied, 0);
    peer_finish(other);
    assert_buf(buf, MIB, 2);
    ferry_buf_unref(buf);
}

TEST(ranges_of_memfds_and_slices_of_them_are_shared)
{
    chan_pair pair = pair_open(NULL);
    int fd = pattern_memfd(MIB, 1, MFD_ALLOW_SEALING);
    ferry_buf *range = NULL;
    ferry_buf *slice = NULL;

    assert_ok(ferry_buf_from_fd(&range, fd, 100001, 50000, NULL));
    assert_sys(close(fd));
    assert_ok(ferry_buf_slice(&slice, range, 9999, 77));
    assert_shared(pair, slice, true);
    assert_shared(pair, range, true);
    ferry_buf_unref(slice);
    ferry_buf_unref(range);
    pair_close(pair);
}

TEST(a_file_is_shared_only_with_a_receiver_that_accepts_files)
{
    ferry_listener *listener = test_listen(&(ferry_chan_opts){.accept_files = true});
    ferry_chan *wary = test_connect(NULL);
    ferry_chan *trusting = test_accept(listener);
    ferry_buf *files[] = {buf_adopting(pattern_file(5000, 1), NULL),
                          buf_adopting(pattern_memfd(5000, 1, 0), NULL)};

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_shared((chan_pair){wary, trusting}, files[i], true);
        assert_shared((chan_pair){trusting, wary}, files[i], false);
        assert_non_null(strstr(describe_chan(trusting).why, "accept_files"));
        ferry_buf_unref(files[i]);
    }
    pair_close((chan_pair){wary, trusting});
    ferry_listener_close(listener);
}

TEST(truncating_a_file_does_not_hurt_a_receiver_by_default)
{
    chan_pair pair = pair_open(NULL);
    int fd = pattern_file(MIB, 1);

    give_buf(pair.tx, buf_adopting(assert_sys(dup(fd)), NULL));
    ferry_buf *received = recv_buf(pair.rx);

    assert_sys(ftruncate(fd, 0));
    assert_buf(received, MIB, 1);
    ferry_buf_unref(received);
    assert_sys(close(fd));
    pair_close(pair);
}

static void create_and_send(ferry_chan *chan)
{
    give_buf(chan, pattern_buf(MIB, 1, NULL));
}

static void pass_on_from_a_child(ferry_chan *chan)
{
    milestone_await(1); /* until the address is free again */
    peer creator = peer_start(create_and_send, NULL);

    give_buf(chan, recv_buf(creator.chan));
    assert_int_equal(describe_chan(chan).bufs_copied, 0);
    peer_finish(creator);
}

TEST(a_buffer_goes_from_a_to_b_to_c_and_outlives_a_and_b)
{
    peer middle = peer_start(pass_on_from_a_child, NULL);

    milestone_reach(1);
    child_join(middle.pid);
    ferry_buf *buf = recv_buf(middle.chan);

    ferry_chan_close(middle.chan);
    assert_buf(buf, MIB, 1);

    peer fourth = peer_start(overwrite_what_arrives, NULL);
    send_buf(fourth.chan, buf);
    peer_finish(fourth);
    assert_buf(buf, MIB, 2);
    ferry_buf_unref(buf);
}

TEST(a_buffer_that_bounces_back_and_forth_stays_one_mapping)
{
    peer other = peer_start(echo, NULL);
    ferry_buf *buf = pattern_buf(KIB, 1, NULL);
    void *data = ferry_buf_data(buf);
    holdings before = holdings_now();

    for (int bounce = 0; bounce < 10000; bounce++) {
        send_buf(other.chan, buf);
        ferry_buf *returned = recv_buf(other.chan);

        ferry_buf_unref(buf);
        buf = returned;
        assert_ptr_equal(ferry_buf_data(buf), data);
    }
    assert_no_leaks_since(before);
    assert_buf(buf, KIB, 1);
    ferry_buf_unref(buf);
    peer_finish(other);
}

/* Each end has lent it to the other, which must not keep it alive in a circle. */
TEST(a_buffer_that_came_back_is_freed_with_its_last_reference)
{
    peer other = peer_start(echo, NULL);
    size_t before = count_mappings();
    ferry_buf *buf = pattern_buf(KIB, 1, NULL);

    send_buf(other.chan, buf);
    expect_buf(other.chan, KIB, 1);
    ferry_buf_unref(buf);
    assert_eventually(ferry_chan_recv(other.chan, &(ferry_msg){0}, MILLISECOND) == -ETIMEDOUT &&
                      count_mappings() == before);
    peer_finish(other);
}

static void watch_mappings_while_waiting(void *before)
{
    milestone_await(1);
    assert_eventually(count_mappings() == *(size_t *)before);
    milestone_reach(2);
}

static void receive_then_wait(ferry_chan *chan)
{
    size_t before = count_mappings();
    pthread_t watcher = thread_start(watch_mappings_while_waiting, &before);

    expect_buf(chan, MIB, 1);
    milestone_reach(1);
    assert_error(ferry_chan_recv(chan, &(ferry_msg){0}, FERRY_FOREVER), -EPIPE, "");
    thread_join(watcher);
}

TEST(a_waiting_receiver_unmaps_a_buffer_that_its_sender_dropped)
{
    peer other = peer_start(receive_then_wait, NULL);
    ferry_buf *buf = pattern_buf(MIB, 1, NULL);

    send_buf(other.chan, buf);
    milestone_await(1);
    sleep_for(BRIEFLY);
    ferry_buf_unref(buf);
    milestone_await(2);
    peer_finish(other);
}

static void send_a_large_message(ferry_chan *chan)
{
    size_t before = count_mappings();

    send_pattern(chan, 32 * MIB, 1);
    assert_eventually(count_mappings() == before);
    expect_end(chan, -EPIPE);
}

TEST(the_buffer_of_a_large_message_is_freed_after_a_quiet_while)
{
    peer other = peer_start(send_a_large_message, NULL);
    size_t before = count_mappings();

    expect_pattern(other.chan, 32 * MIB, 1);
    assert_eventually(ferry_chan_recv(other.chan, &(ferry_msg){0}, BRIEFLY) == -ETIMEDOUT &&
                      count_mappings() == before);
    peer_finish(other);
}
