/* New, wrapped and sliced buffers within one process. */
#include "support/buffers.h"

#include <sys/mman.h>

TEST(a_new_buffer_is_zeroed_aligned_and_writable)
{
    static const size_t sizes[] = {1, 63, 4095, 4096, 4097, 3 * MIB + 5};
    static const unsigned char zeros[4 * MIB];

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        ferry_buf *buf = NULL;

        assert_ok(ferry_buf_new(&buf, sizes[i], NULL));
        assert_int_equal((uintptr_t)ferry_buf_data(buf) % getpagesize(), 0);
        assert_true(memcmp(ferry_buf_data(buf), zeros, sizes[i]) == 0);
        pattern_fill(ferry_buf_data(buf), sizes[i], i);
        assert_buf(buf, sizes[i], i);
        ferry_buf_unref(buf);
    }
}

TEST(a_buffer_may_be_empty)
{
    ferry_buf *buf = pattern_buf(0, 0, NULL);

    assert_int_equal(ferry_buf_size(buf), 0);
    assert_ok(ferry_buf_write(buf, 0, "", 0));
    assert_error(ferry_buf_write(buf, 0, "x", 1), -ERANGE, "");
    ferry_buf_unref(buf);
}

TEST(a_new_buffer_describes_itself)
{
    ferry_buf *buf = pattern_buf(100, 1, &(ferry_buf_opts){.device = "host"});
    ferry_buf_info info = describe_buf(buf);

    assert_int_equal(info.size, 100);
    assert_string_equal(info.device, "host");
    assert_true(info.writable);
    assert_false(info.peers_read_only);
    assert_int_equal(info.sharing, FERRY_SHARED);
    assert_true(*info.why);
    ferry_buf_unref(buf);
}

TEST(an_unknown_device_is_named_and_leaves_the_result_alone)
{
    ferry_buf *other = pattern_buf(1, 1, NULL);
    ferry_buf *buf = other;

    assert_error(ferry_buf_new(&buf, 1, &(ferry_buf_opts){.device = "loom:0"}), -ENODEV, "loom:0");
    assert_ptr_equal(buf, other);
    ferry_buf_unref(other);
}

TEST(memory_goes_with_the_last_reference)
{
    ferry_buf *buf = pattern_buf(KIB, 1, NULL);

    assert_ptr_equal(ferry_buf_ref(buf), buf);
    ferry_buf_unref(buf);
    assert_buf(buf, KIB, 1);
    assert_int_equal(count_mappings(), 1);
    ferry_buf_unref(buf);
    assert_int_equal(count_mappings(), 0);
}

TEST(a_slice_is_a_window_that_keeps_the_whole_alive)
{
    ferry_buf *whole = pattern_buf(16 * KIB, 1, NULL);
    ferry_buf *outer = NULL;
    ferry_buf *inner = NULL;

    assert_ok(ferry_buf_slice(&outer, whole, 5000, 1000));
    assert_ok(ferry_buf_slice(&inner, outer, 7, 100));
    assert_ptr_equal(ferry_buf_data(inner), (char *)ferry_buf_data(whole) + 5007);
    pattern_fill((char *)ferry_buf_data(whole) + 5007, 100, 2);
    ferry_buf_unref(whole);
    ferry_buf_unref(outer);
    assert_buf(inner, 100, 2);
    assert_error(ferry_buf_write(inner, 100, "x", 1), -ERANGE, "");
    ferry_buf_unref(inner);
}

TEST(a_range_outside_its_buffer_is_refused_and_changes_nothing)
{
    static const struct {
        size_t offset, len;
    } outside[] = {{0, 101},      {100, 1},      {101, 0},
                   {SIZE_MAX, 2}, {2, SIZE_MAX}, {SIZE_MAX / 2 + 1, SIZE_MAX / 2 + 1}};
    ferry_buf *small = pattern_buf(100, 1, NULL);
    ferry_buf *large = pattern_buf(KIB, 2, NULL);
    ferry_buf *slice = NULL;

    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        size_t offset = outside[i].offset;
        size_t len = outside[i].len;

        assert_error(ferry_buf_write(small, offset, ferry_buf_data(large), len), -ERANGE, "100");
        assert_error(ferry_buf_read(small, offset, ferry_buf_data(large), len), -ERANGE, "100");
        assert_error(ferry_buf_copy(small, offset, large, 0, len), -ERANGE, "");
        assert_error(ferry_buf_copy(large, 0, small, offset, len), -ERANGE, "");
        assert_error(ferry_buf_slice(&slice, small, offset, len), -ERANGE, "100");
    }
    assert_null(slice);
    assert_buf(small, 100, 1);
    assert_buf(large, KIB, 2);
    ferry_buf_unref(small);
    ferry_buf_unref(large);
}

TEST(overlapping_copies_behave_as_memmove)
{
    enum {
        SIZE = 1 << 20
    };
    static unsigned char model[SIZE];
    ferry_buf *buf = pattern_buf(SIZE, 1, NULL);
    unsigned char *data = ferry_buf_data(buf);
    uint64_t random = 1;

    pattern_fill(model, SIZE, 1);
    for (int round = 0; round < 900; round++) {
        size_t len = random_size(&random, 19);
        size_t to = random_size(&random, 19);
        size_t from = random_size(&random, 19);

        if (round % 3 == 0)
            assert_ok(ferry_buf_copy(buf, to, buf, from, len));
        else if (round % 3 == 1)
            assert_ok(ferry_buf_write(buf, to, data + from, len));
        else
            assert_ok(ferry_buf_read(buf, from, data + to, len));
        memmove(model + to, model + from, len);
        assert_true(memcmp(data, model, SIZE) == 0);
    }
    ferry_buf_unref(buf);
}

TEST(the_creator_still_writes_a_read_only_or_sealed_buffer)
{
    ferry_buf *bufs[] = {pattern_buf(KIB, 1, READ_ONLY), pattern_buf(KIB, 1, NULL)};

    for (size_t i = 0; i < COUNT_OF(bufs); i++) {
        assert_int_equal(describe_buf(bufs[i]).peers_read_only, i == 0);
        assert_ok(ferry_buf_seal(bufs[i]));
        assert_true(describe_buf(bufs[i]).peers_read_only);
        assert_true(describe_buf(bufs[i]).writable);
        assert_ok(ferry_buf_write(bufs[i], 0, "mine", 5));
        assert_string_equal(ferry_buf_data(bufs[i]), "mine");
        ferry_buf_unref(bufs[i]);
    }
}

TEST(wrapped_memory_is_used_in_place_and_says_that_peers_get_copies)
{
    char memory[8] = "before";
    ferry_buf *buf = NULL;

    assert_ok(ferry_buf_wrap(&buf, memory, sizeof memory, NULL));
    assert_ptr_equal(ferry_buf_data(buf), memory);
    assert_ok(ferry_buf_write(buf, 0, "after", 6));
    assert_string_equal(memory, "after");
    assert_int_equal(describe_buf(buf).sharing, FERRY_COPIED);
    assert_non_null(strstr(describe_buf(buf).why, "cop"));
    assert_error(ferry_buf_seal(buf), -ENOTSUP, "");
    ferry_buf_unref(buf);
}

TEST(read_only_wrapped_memory_is_never_written)
{
    static char memory[] = "constant";
    ferry_buf *source = pattern_buf(8, 1, NULL);
    ferry_buf *buf = NULL;
    ferry_buf *slice = NULL;

    assert_ok(ferry_buf_wrap(&buf, memory, sizeof memory, READ_ONLY));
    assert_ok(ferry_buf_slice(&slice, buf, 1, 4));
    assert_false(describe_buf(buf).writable);
    assert_error(ferry_buf_write(buf, 0, "x", 1), -EROFS, "read-only");
    assert_error(ferry_buf_copy(slice, 0, source, 0, 4), -EROFS, "read-only");
    assert_ok(ferry_buf_copy(source, 0, buf, 0, 8));
    assert_memory_equal(ferry_buf_data(source), "constant", 8);
    ferry_buf_unref(slice);
    ferry_buf_unref(buf);
    ferry_buf_unref(source);
}

static void count_release(void *releases)
{
    ++*(int *)releases;
}

TEST(wrapped_memory_is_released_once_after_its_last_user)
{
    char memory[64];
    int releases = 0;
    ferry_buf_opts opts = {.release = count_release, .user = &releases};
    ferry_buf *buf = NULL;
    ferry_buf *slice = NULL;

    assert_ok(ferry_buf_wrap(&buf, memory, sizeof memory, &opts));
    assert_ok(ferry_buf_slice(&slice, buf, 8, 8));
    ferry_buf_unref(buf);
    assert_int_equal(releases, 0);
    ferry_buf_unref(slice);
    assert_int_equal(releases, 1);
}

static void use_inherited(void *buf)
{
    assert_buf(buf, KIB, 1);
    pattern_fill(ferry_buf_data(buf), KIB, 2);
    ferry_buf_unref(buf);
}

TEST(a_forked_child_shares_the_buffers_that_it_inherits)
{
    ferry_buf *buf = pattern_buf(KIB, 1, NULL);

    child_run(use_inherited, buf);
    assert_buf(buf, KIB, 2);
    ferry_buf_unref(buf);
}

TEST(every_page_of_a_new_buffer_is_reserved)
{
    enum {
        PAGES = 1024
    };
    size_t size = (size_t)PAGES * getpagesize();
    unsigned char present[PAGES];
    ferry_buf *buf = NULL;

    assert_ok(ferry_buf_new(&buf, size, NULL));
    assert_sys(mincore(ferry_buf_data(buf), size, present));
    for (size_t page = 0; page < PAGES; page++)
        assert_true(present[page] & 1);
    ferry_buf_unref(buf);
}
