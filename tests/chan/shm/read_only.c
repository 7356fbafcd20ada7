/* Read-only sharing, as the kernel enforces it. */
#include "chan/peers.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>

enum {
    SIZE = 8192
};

static void store_into(void *data)
{
    assert_ptr_not_equal(signal(SIGSEGV, SIG_DFL), SIG_ERR);
    *(volatile char *)data = 0;
}

static void assert_cannot_write(ferry_buf *buf)
{
    char *data = ferry_buf_data(buf);

    assert_false(describe_buf(buf).writable);
    assert_error(ferry_buf_write(buf, 0, "x", 1), -EROFS, "read-only");
    assert_int_equal(mprotect(data - (uintptr_t)data % getpagesize(), 1, PROT_WRITE), -1);
    child_join_signalled(child_start(store_into, data), SIGSEGV);
}

/* A descriptor that is merely open for reading can be reopened for writing; a sealed one cannot be
 * written either way. The case holds no memfd but read-only ones. */
static void assert_memfds_are_sealed(void)
{
    glob_t fds;
    size_t memfds = 0;

    assert_int_equal(glob("/proc/self/fd/*", 0, NULL, &fds), 0);
    for (size_t i = 0; i < fds.gl_pathc; i++) {
        char target[64] = "";

        if (readlink(fds.gl_pathv[i], target, sizeof target - 1) < 0 || !strstr(target, "memfd:"))
            continue;
        int fd = assert_sys(open(fds.gl_pathv[i], O_RDWR | O_CLOEXEC));

        assert_int_equal(pwrite(fd, "x", 1, 0), -1);
        assert_int_equal(ftruncate(fd, 0), -1);
        assert_int_equal(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, SIZE), -1);
        assert_ptr_equal(mmap(NULL, SIZE, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
        assert_sys(close(fd));
        memfds++;
    }
    globfree(&fds);
    assert_true(memfds > 0);
}

static void try_to_write(ferry_chan *chan)
{
    ferry_buf *buf = recv_buf(chan);

    assert_buf(buf, SIZE, 1);
    assert_cannot_write(buf);
    send_numbers(chan, 1);
    expect_end(chan, -EPIPE);
    assert_buf(buf, SIZE, 2);
    ferry_buf_unref(buf);
}

/* Takes the reference. The peer must have been started first, or it would inherit the mapping. */
static void assert_peer_only_reads(peer other, ferry_buf *buf)
{
    send_buf(other.chan, buf);
    expect_numbers(other.chan, 1);
    assert_buf(buf, SIZE, 1);
    pattern_fill(ferry_buf_data(buf), SIZE, 2);
    peer_finish(other);
    ferry_buf_unref(buf);
}

TEST(a_peer_sees_the_creators_writes_to_a_read_only_buffer_and_makes_none)
{
    peer other = peer_start(try_to_write, NULL);

    assert_peer_only_reads(other, pattern_buf(SIZE, 1, READ_ONLY));
}

TEST(a_peer_cannot_write_a_sealed_buffer)
{
    peer other = peer_start(try_to_write, NULL);
    ferry_buf *buf = pattern_buf(SIZE, 1, NULL);

    assert_ok(ferry_buf_seal(buf));
    assert_peer_only_reads(other, buf);
}

TEST(a_peer_cannot_write_a_buffer_from_a_read_only_pool)
{
    peer other = peer_start(try_to_write, NULL);
    ferry_pool *pool = pool_with(&(ferry_pool_opts){.read_only = true});

    assert_peer_only_reads(other, pattern_pooled(pool, SIZE, 1));
    ferry_pool_close(pool);
}

static void send_each_read_only_kind(ferry_chan *chan)
{
    ferry_pool *pool = pool_with(&(ferry_pool_opts){.read_only = true, .any_peer = true});

    give_buf(chan, pattern_buf(SIZE, 0, READ_ONLY));
    give_buf(chan, pattern_pooled(pool, SIZE, 1));
    give_buf(chan, buf_adopting(pattern_memfd(SIZE, 2, MFD_ALLOW_SEALING), READ_ONLY));
    ferry_pool_close(pool);
}

TEST(the_descriptor_behind_a_read_only_buffer_gives_no_way_to_write)
{
    peer other = peer_start(send_each_read_only_kind, NULL);
    ferry_buf *bufs[3];

    for (size_t i = 0; i < COUNT_OF(bufs); i++)
        bufs[i] = recv_buf(other.chan);
    peer_finish(other);
    assert_memfds_are_sealed();
    for (size_t i = 0; i < COUNT_OF(bufs); i++) {
        assert_true(describe_buf(bufs[i]).peers_read_only);
        assert_cannot_write(bufs[i]);
        assert_buf(bufs[i], SIZE, i);
        ferry_buf_unref(bufs[i]);
    }
}

static void send_a_read_only_file(ferry_chan *chan)
{
    give_buf(chan, buf_adopting(reopen_read_only(pattern_file(SIZE, 1)), NULL));
    assert_int_equal(describe_chan(chan).bufs_copied, 0);
}

TEST(a_peer_cannot_write_a_file_that_is_shared_read_only)
{
    peer other = peer_start(send_a_read_only_file, &(ferry_chan_opts){.accept_files = true});
    ferry_buf *buf = recv_buf(other.chan);

    peer_finish(other);
    assert_buf(buf, SIZE, 1);
    assert_cannot_write(buf);
    ferry_buf_unref(buf);
}

static void write_after_the_seal(ferry_chan *chan)
{
    ferry_buf *buf = recv_buf(chan);

    send_numbers(chan, 1);
    expect_end(chan, -EPIPE);
    assert_ok(ferry_buf_write(buf, 0, "still", 6));
    ferry_buf_unref(buf);
}

TEST(a_seal_spares_a_peer_that_could_already_write)
{
    peer other = peer_start(write_after_the_seal, NULL);
    ferry_buf *buf = pattern_buf(SIZE, 1, NULL);

    send_buf(other.chan, buf);
    expect_numbers(other.chan, 1);
    assert_ok(ferry_buf_seal(buf));
    peer_finish(other);
    assert_string_equal(ferry_buf_data(buf), "still");
    ferry_buf_unref(buf);
}
