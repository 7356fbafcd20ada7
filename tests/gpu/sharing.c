/* GPU buffers in other processes. */
#include "gpu.h"

#include <sys/stat.h>

#define SIZE (3 * MIB + 5)

/* Each buffer holds the pattern of its size, and is given the next one. */
static void check_and_rewrite(ferry_chan *chan)
{
    for (ferry_msg msg; ferry_chan_recv(chan, &msg, PATIENCE) == 0;) {
        size_t size = ferry_buf_size(msg.bufs[0]);

        assert_string_equal(describe_buf(msg.bufs[0]).device, "cuda:0");
        assert_gpu_pattern(msg.bufs[0], size);
        put_pattern(msg.bufs[0], size + 1);
        ferry_chan_release(chan, &msg);
        send_number(chan, size, 0);
    }
}

static void have_rewritten(ferry_chan *chan, ferry_buf *buf)
{
    size_t size = ferry_buf_size(buf);

    put_pattern(buf, size);
    send_buf(chan, buf);
    assert_int_equal(recv_number(chan), size);
    assert_gpu_pattern(buf, size + 1);
}

static void share_each_kind(ferry_chan *chan)
{
    ferry_pool *pool = pool_with(&(ferry_pool_opts){.device = "cuda:0"});
    ferry_buf *bufs[4] = {gpu_pattern(SIZE, 1, ON_GPU)};

    assert_ok(ferry_buf_slice(&bufs[1], bufs[0], 2 * MIB + 1, 999));
    assert_ok(ferry_pool_get(pool, 100, &bufs[2]));
    assert_ok(ferry_pool_get(pool, 101, &bufs[3]));
    for (size_t i = 0; i < COUNT_OF(bufs); i++) {
        have_rewritten(chan, bufs[i]);
        ferry_buf_unref(bufs[i]);
    }
    assert_int_equal(describe_chan(chan).bufs_copied, 0);
    assert_int_equal(describe_pool(pool).in_use, 0);
    ferry_pool_close(pool);
}

GPU_TEST(buffers_slices_and_pooled_buffers_are_shared_both_ways)
{
    peer other = peer_start(check_and_rewrite, NULL);

    share_each_kind(other.chan);
    peer_finish(other);
}

static void create_and_hang(ferry_chan *chan)
{
    send_buf(chan, gpu_pattern(SIZE, 7, ON_GPU));
    hang();
}

GPU_TEST(a_buffer_outlives_its_creator_and_can_be_passed_on)
{
    peer creator = peer_start(create_and_hang, NULL);
    peer third = peer_start(check_and_rewrite, NULL);
    ferry_buf *buf = recv_buf(creator.chan);

    child_kill(creator.pid);
    ferry_chan_close(creator.chan);
    assert_gpu_pattern(buf, 7);
    have_rewritten(third.chan, buf);
    ferry_buf_unref(buf);
    peer_finish(third);
}

static void echo_without_a_gpu(ferry_chan *chan)
{
    assert_sys(setenv("CUDA_VISIBLE_DEVICES", "", 1));
    ferry_buf *buf = recv_buf(chan);

    assert_error(ferry_buf_read(buf, 0, &(char){0}, 1), -ENODEV, "CUDA_VISIBLE_DEVICES");
    give_buf(chan, buf);
    echo(chan);
}

GPU_TEST(a_process_that_cannot_see_the_gpu_is_told_so_and_can_still_pass_a_buffer_back)
{
    peer other = peer_start(echo_without_a_gpu, NULL);
    ferry_buf *buf = gpu_pattern(SIZE, 1, ON_GPU);
    ferry_buf *returned = pass_buf((chan_pair){other.chan, other.chan}, buf);

    assert_ptr_equal(pointer_of(returned), pointer_of(buf));
    ferry_buf_unref(returned);
    ferry_buf_unref(buf);
    peer_finish(other);
}

static void try_to_write(ferry_chan *chan)
{
    ferry_buf *buf = recv_buf(chan);

    assert_gpu_pattern(buf, 1);
    assert_error(ferry_buf_write(buf, 0, "x", 1), -EROFS, "read-only");
    assert_cuda(queue_fill(pointer_of(buf), SIZE, 0, NULL));
    assert_int_not_equal(cudaDeviceSynchronize(), cudaSuccess);
    send_number(chan, 0, 0);
    ferry_buf_unref(buf);
}

GPU_TEST(a_peers_kernel_faults_on_a_read_only_buffer)
{
    peer other = peer_start(try_to_write, NULL);
    ferry_buf *buf = gpu_pattern(SIZE, 1, &(ferry_buf_opts){.device = "cuda:0", .read_only = true});

    send_buf(other.chan, buf);
    recv_number(other.chan);
    assert_gpu_pattern(buf, 1);
    ferry_buf_unref(buf);
    peer_finish(other);
}

GPU_TEST(a_peer_lets_go_of_gpu_memory_when_its_owner_does)
{
    peer other = peer_start(check_and_rewrite, NULL);
    ferry_buf *big = NULL, *slice = NULL;

    share_each_kind(other.chan);
    size_t before = free_gpu_bytes();
    assert_ok(ferry_buf_new(&big, GIB, ON_GPU));
    assert_ok(ferry_buf_slice(&slice, big, GIB - KIB, KIB));
    have_rewritten(other.chan, slice);
    ferry_buf_unref(slice);
    ferry_buf_unref(big);
    assert_eventually(free_gpu_bytes() + GIB / 2 > before);
    peer_finish(other);
}

static void serve_as_one_user(void *unused)
{
    (void)unused;
    become_user(61001, 61001, 61100);
    ferry_listener *listener = test_listen(&(ferry_chan_opts){.group = "61100"});
    ferry_chan *chan = test_accept(listener);

    check_and_rewrite(chan);
    ferry_chan_close(chan);
    ferry_listener_close(listener);
}

static void visit_as_another(void *unused)
{
    (void)unused;
    become_user(61002, 61002, 61100);
    ferry_chan *chan = test_connect(NULL);

    assert_int_equal(describe_chan(chan).peer_pid, 0);
    share_each_kind(chan);
    ferry_chan_close(chan);
}

GPU_TEST(two_users_in_two_containers_share)
{
    require_root();
    require_namespaces();
    assert_sys(chown("sockets", 61001, 61001));
    assert_sys(chmod("sockets", 0755));
    pid_t server = child_start_in_namespaces(serve_as_one_user, NULL);

    assert_eventually(access("sockets/test", F_OK) == 0);
    child_join(child_start_in_namespaces(visit_as_another, NULL));
    child_join(server);
}
