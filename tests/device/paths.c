/* The choice of path between the host and a device. */
#include "buf/path.h"

#undef fail /* the library's and cmocka's differ */
#include "support/test.h"

TEST(short_transfers_take_the_window_and_long_ones_the_engine)
{
    for (enum direction way = TO_DEVICE; way <= FROM_DEVICE; way++) {
        for (size_t len = 1; len <= 4 * KIB; len *= 8) {
            assert_int_equal(choose_path(way, len, true, false), PATH_WINDOW);
            assert_int_equal(choose_path(way, len, true, true), PATH_WINDOW);
        }
        assert_int_equal(choose_path(way, 256 * MIB, true, false), PATH_STAGED);
        assert_int_equal(choose_path(way, MIB, true, true), PATH_DIRECT);
    }
    assert_int_equal(choose_path(TO_DEVICE, 64 * KIB, true, false), PATH_WINDOW);
    assert_int_equal(choose_path(FROM_DEVICE, 64 * KIB, true, false), PATH_STAGED);
}

TEST(without_a_window_only_pinned_memory_goes_direct)
{
    for (enum direction way = TO_DEVICE; way <= FROM_DEVICE; way++) {
        for (size_t len = 1; len <= GIB; len *= 2) {
            assert_int_equal(choose_path(way, len, false, false), PATH_STAGED);
            assert_int_equal(choose_path(way, len, false, true), PATH_DIRECT);
        }
    }
}

TEST(pinning_is_asked_about_exactly_when_it_changes_the_path)
{
    uint64_t random = 1;

    for (int round = 0; round < 100000; round++) {
        enum direction way = round & 1 ? TO_DEVICE : FROM_DEVICE;
        bool window = round & 2;
        size_t len = random_size(&random, 30);

        assert_int_equal(pinning_matters(way, len, window),
                         choose_path(way, len, window, true) !=
                             choose_path(way, len, window, false));
    }
}
