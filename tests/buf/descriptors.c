/* Buffers made from descriptors that the user already has. */
#include "support/buffers.h"

#include <fcntl.h>
#include <sys/mman.h>

TEST(a_memfd_is_shared_and_can_no_longer_shrink)
{
    int fd = pattern_memfd(10000, 1, MFD_ALLOW_SEALING);
    ferry_buf *buf = NULL;
    char written[4];

    assert_ok(ferry_buf_from_fd(&buf, fd, 0, 0, NULL));
    assert_buf(buf, 10000, 1);
    assert_int_equal(describe_buf(buf).sharing, FERRY_SHARED);
    assert_int_equal(ftruncate(fd, 1), -1);
    assert_ok(ferry_buf_write(buf, 9000, "new", 4));
    ferry_buf_unref(buf);
    assert_int_equal(pread(fd, written, 4, 9000), 4);
    assert_string_equal(written, "new");
    assert_sys(close(fd));
}

TEST(what_can_shrink_says_that_it_may_be_copied)
{
    int fds[] = {pattern_file(5000, 1), pattern_memfd(5000, 1, 0)};

    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        ferry_buf *buf = buf_adopting(fds[i], NULL);

        assert_buf(buf, 5000, 1);
        assert_int_equal(describe_buf(buf).sharing, FERRY_SHARED_FILE);
        assert_non_null(strstr(describe_buf(buf).why, "accept_files"));
        assert_error(ferry_buf_seal(buf), -ENOTSUP, "");
        ferry_buf_unref(buf);
    }
}

TEST(any_range_of_a_descriptor_can_be_mapped)
{
    enum {
        SIZE = 100000
    };
    static unsigned char model[SIZE];
    int fd = pattern_file(SIZE, 1);
    uint64_t random = 1;

    pattern_fill(model, SIZE, 1);
    for (int round = 0; round < 200; round++) {
        size_t offset = random_below(&random, SIZE);
        size_t size = round % 4 ? 1 + random_below(&random, SIZE - offset) : 0;
        ferry_buf *buf = NULL;

        assert_ok(ferry_buf_from_fd(&buf, fd, offset, size, NULL));
        assert_int_equal(ferry_buf_size(buf), size ? size : SIZE - offset);
        assert_true(memcmp(ferry_buf_data(buf), model + offset, ferry_buf_size(buf)) == 0);
        ferry_buf_unref(buf);
    }
    assert_sys(close(fd));
}

TEST(a_range_beyond_the_end_of_a_descriptor_is_refused)
{
    int fd = pattern_file(5000, 1);
    ferry_buf *buf = NULL;

    assert_error(ferry_buf_from_fd(&buf, fd, 0, 5001, NULL), -ERANGE, "5000");
    assert_error(ferry_buf_from_fd(&buf, fd, 5001, 0, NULL), -ERANGE, "5000");
    assert_error(ferry_buf_from_fd(&buf, fd, UINT64_MAX, 2, NULL), -ERANGE, "5000");
    assert_error(ferry_buf_from_fd(&buf, fd, 2, SIZE_MAX, NULL), -ERANGE, "5000");
    assert_null(buf);
    assert_sys(close(fd));
}

TEST(a_descriptor_is_read_only_by_option_by_mode_or_by_seal)
{
    int sealed = pattern_memfd(5000, 1, MFD_ALLOW_SEALING);

    assert_sys(fcntl(sealed, F_ADD_SEALS, F_SEAL_WRITE));
    ferry_buf *bufs[] = {
        buf_adopting(pattern_memfd(5000, 1, MFD_ALLOW_SEALING), READ_ONLY),
        buf_adopting(reopen_read_only(pattern_file(5000, 1)), NULL),
        buf_adopting(sealed, NULL),
    };

    for (size_t i = 0; i < COUNT_OF(bufs); i++) {
        assert_false(describe_buf(bufs[i]).writable);
        assert_true(describe_buf(bufs[i]).peers_read_only);
        assert_error(ferry_buf_write(bufs[i], 0, "x", 1), -EROFS, "read-only");
        assert_buf(bufs[i], 5000, 1);
        ferry_buf_unref(bufs[i]);
    }
}

TEST(a_writable_file_cannot_be_shared_read_only)
{
    int fd = pattern_file(5000, 1);

    assert_error(ferry_buf_from_fd(&(ferry_buf *){0}, fd, 0, 0, READ_ONLY), -ENOTSUP, "O_RDONLY");
    assert_sys(close(fd));
}

TEST(a_refused_call_leaves_the_users_memfd_unsealed)
{
    int fd = pattern_memfd(5000, 1, MFD_ALLOW_SEALING);

    assert_error(ferry_buf_from_fd(&(ferry_buf *){0}, fd, 0, 5001, READ_ONLY), -ERANGE, "");
    assert_int_equal(fcntl(fd, F_GET_SEALS) & (F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE), 0);
    assert_sys(close(fd));
}

TEST(a_descriptor_that_is_not_memory_is_refused)
{
    int folder = assert_sys(open(".", O_RDONLY | O_CLOEXEC));
    int ends[2];
    ferry_buf *buf = NULL;

    assert_sys(pipe(ends));
    assert_error(ferry_buf_from_fd(&buf, ends[0], 0, 0, NULL), -EINVAL, "regular file");
    assert_error(ferry_buf_from_fd(&buf, folder, 0, 0, NULL), -EINVAL, "regular file");
    assert_error(ferry_buf_from_fd(&buf, -1, 0, 0, NULL), -EBADF, "descriptor");
    assert_null(buf);
    assert_sys(close(ends[0]));
    assert_sys(close(ends[1]));
    assert_sys(close(folder));
}
