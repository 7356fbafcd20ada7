/* Allocating when descriptors or memory have run out. */
#include "support/buffers.h"
#include "support/exhaust.h"

#include <sys/mount.h>

static void assert_allocation_fails(size_t size, int code, const char *cause)
{
    ferry_pool *pool = pool_with(NULL);
    ferry_buf *buf = NULL;

    assert_error(ferry_buf_new(&buf, size, NULL), code, cause);
    assert_error(ferry_pool_get(pool, size, &buf), code, cause);
    assert_null(buf);
    assert_int_equal(describe_pool(pool).bytes, 0);
    assert_int_equal(describe_pool(pool).in_use, 0);
    ferry_pool_close(pool);
}

TEST(a_full_descriptor_limit_is_named)
{
    descriptors_exhaust(0);
    assert_allocation_fails(KIB, -EMFILE, "ulimit -n");
    descriptors_restore();
    ferry_buf_unref(pattern_buf(KIB, 1, NULL));
}

TEST(a_full_memory_limit_is_named)
{
    address_space_exhaust(16 * MIB);
    assert_allocation_fails(64 * MIB, -ENOMEM, "memory");
    address_space_restore();
}

static void write_figure(const char *name, size_t figure)
{
    FILE *file = fopen(name, "we");

    assert_non_null(file);
    assert_sys(fprintf(file, "%zu\n", figure));
    assert_sys(fclose(file));
}

/* A model of a container's cgroup, seen only in this mount namespace. */
static void allocate_under_a_cgroup_limit(void *unused)
{
    (void)unused;
    assert_sys(mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, NULL));
    write_figure("/sys/fs/cgroup/memory.max", 256 * MIB);
    write_figure("/sys/fs/cgroup/memory.current", 200 * MIB);
    assert_allocation_fails(64 * MIB, -ENOMEM, "cgroup");
    ferry_buf_unref(pattern_buf(32 * MIB, 1, NULL));
}

TEST(a_full_cgroup_is_named_before_the_kernel_kills_anything)
{
    child_join(child_start_in_namespaces(allocate_under_a_cgroup_limit, NULL));
}

/* The limit applies to memfds too, and the kernel enforces it with a fatal SIGXFSZ. */
TEST(a_file_size_limit_is_named)
{
    rlim_t before = set_limit(RLIMIT_FSIZE, 16 * MIB);

    assert_allocation_fails(64 * MIB, -EFBIG, "ulimit -f");
    set_limit(RLIMIT_FSIZE, before);
}

TEST(an_impossible_size_is_refused)
{
    assert_allocation_fails(32 * KIB * GIB, -ENOMEM, "memory");
    assert_allocation_fails(SIZE_MAX, -ENOMEM, "memory");
    assert_allocation_fails(SIZE_MAX - 4 * KIB, -ENOMEM, "memory");
    assert_allocation_fails(SIZE_MAX / 2 + 1, -ENOMEM, "memory");
}
