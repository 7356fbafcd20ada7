#include "support/buffers.h"

#include <fcntl.h>
#include <sys/mman.h>

ferry_buf *pattern_buf(size_t size, uint64_t seed, const ferry_buf_opts *opts)
{
    ferry_buf *buf = NULL;

    assert_ok(ferry_buf_new(&buf, size, opts));
    pattern_fill(ferry_buf_data(buf), size, seed);
    return buf;
}

ferry_buf *pattern_pooled(ferry_pool *pool, size_t size, uint64_t seed)
{
    ferry_buf *buf = NULL;

    assert_ok(ferry_pool_get(pool, size, &buf));
    pattern_fill(ferry_buf_data(buf), size, seed);
    return buf;
}

static int filled(int fd, size_t size, uint64_t seed)
{
    void *bytes = malloc(size);

    assert_non_null(bytes);
    pattern_fill(bytes, size, seed);
    assert_int_equal(pwrite(fd, bytes, size, 0), size);
    free(bytes);
    return fd;
}

int pattern_memfd(size_t size, uint64_t seed, unsigned flags)
{
    /* The name brings its mappings under the leak check. */
    return filled(assert_sys(memfd_create("ferry-test", MFD_CLOEXEC | flags)), size, seed);
}

int pattern_file(size_t size, uint64_t seed)
{
    char name[] = "file-XXXXXX";
    int fd = assert_sys(mkostemp(name, O_CLOEXEC));

    assert_sys(unlink(name));
    return filled(fd, size, seed);
}

int reopen_read_only(int fd)
{
    char path[32];

    assert_sys(snprintf(path, sizeof path, "/proc/self/fd/%d", fd));
    int reopened = assert_sys(open(path, O_RDONLY | O_CLOEXEC));

    assert_sys(close(fd));
    return reopened;
}

ferry_buf *buf_adopting(int fd, const ferry_buf_opts *opts)
{
    ferry_buf *buf = NULL;

    assert_ok(ferry_buf_from_fd(&buf, fd, 0, 0, opts));
    assert_sys(close(fd));
    return buf;
}

ferry_pool *pool_with(const ferry_pool_opts *opts)
{
    ferry_pool *pool = NULL;

    assert_ok(ferry_pool_open(&pool, opts));
    return pool;
}

ferry_buf_info describe_buf(const ferry_buf *buf)
{
    ferry_buf_info info;

    ferry_buf_describe(buf, &info);
    return info;
}

ferry_pool_info describe_pool(ferry_pool *pool)
{
    ferry_pool_info info;

    ferry_pool_describe(pool, &info);
    return info;
}

bool same_memory(ferry_buf *original, ferry_buf *other)
{
    volatile unsigned char *here = ferry_buf_data(original);
    const volatile unsigned char *there = ferry_buf_data(other);

    assert_int_equal(*there, *here);
    *here ^= 0xff;
    bool followed = *there == *here;
    *here ^= 0xff;
    return followed;
}
