/* Buffers and descriptors with known contents. Each helper fails the case if it cannot deliver. */
#ifndef TESTS_SUPPORT_BUFFERS_H
#define TESTS_SUPPORT_BUFFERS_H

#include "support/test.h"

#define READ_ONLY (&(const ferry_buf_opts){.read_only = true})

ferry_buf *pattern_buf(size_t size, uint64_t seed, const ferry_buf_opts *opts);
ferry_buf *pattern_pooled(ferry_pool *pool, size_t size, uint64_t seed);
/* `flags` are memfd_create's. */
int pattern_memfd(size_t size, uint64_t seed, unsigned flags);
/* A regular file without a name, open for reading and writing. */
int pattern_file(size_t size, uint64_t seed);
/* Closes `fd`, and returns a descriptor of the same file that is open for reading only. */
int reopen_read_only(int fd);

/* Maps all of `fd`, and closes it. */
ferry_buf *buf_adopting(int fd, const ferry_buf_opts *opts);
ferry_pool *pool_with(const ferry_pool_opts *opts);

#define assert_buf(buf, size, seed)                                                                \
    do {                                                                                           \
        assert_int_equal(ferry_buf_size(buf), size);                                               \
        assert_pattern(ferry_buf_data(buf), size, seed);                                           \
    } while (0)

/* Whether `other` is a view of `original`, not a copy. It writes to `original`, and undoes that. */
bool same_memory(ferry_buf *original, ferry_buf *other);

ferry_buf_info describe_buf(const ferry_buf *buf);
ferry_pool_info describe_pool(ferry_pool *pool);

#endif
