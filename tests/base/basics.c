/* The version, the clock and the error text. */
#include "support/test.h"

#include <time.h>

TEST(the_library_is_the_version_of_its_headers)
{
    assert_string_equal(ferry_version(), FERRY_VERSION);
}

static int64_t monotonic_ns(void)
{
    struct timespec now;

    assert_sys(clock_gettime(CLOCK_MONOTONIC, &now));
    return now.tv_sec * SECOND + now.tv_nsec;
}

TEST(the_clock_is_monotonic_nanoseconds)
{
    int64_t before = monotonic_ns();
    int64_t now = ferry_now();

    assert_in_range(now, before, monotonic_ns());
}

static void fail_on_device(void *device)
{
    ferry_buf *buf = NULL;

    assert_string_equal(ferry_error(), "no error");
    assert_error(ferry_buf_new(&buf, 1, &(ferry_buf_opts){.device = device}), -ENODEV, device);
}

TEST(each_thread_has_its_own_last_error)
{
    fail_on_device("abacus");
    thread_join(thread_start(fail_on_device, "slide-rule"));
    assert_non_null(strstr(ferry_error(), "abacus"));
}

TEST(an_error_about_a_very_long_name_is_cut_short)
{
    static char name[64 * KIB];
    ferry_buf *buf = NULL;

    memset(name, 'x', sizeof name - 1);
    assert_error(ferry_buf_new(&buf, 1, &(ferry_buf_opts){.device = name}), -ENODEV, "xxxx");
    assert_true(strlen(ferry_error()) < 4 * KIB);
}

TEST(closing_and_unreferencing_accept_null)
{
    ferry_buf_unref(NULL);
    ferry_pool_close(NULL);
    ferry_chan_release(NULL, NULL);
    ferry_chan_close(NULL);
    ferry_listener_close(NULL);
    ferry_poller_close(NULL);
    assert_string_equal(ferry_error(), "no error");
}
