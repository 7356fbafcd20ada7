/* The window's copy loops, on host memory. */
#include "device/vector.h"
#include "support/test.h"

#include <stdalign.h>

enum {
    GUARD = 128,
    LONGEST = 70000,
    ROOM = 2 * GUARD + 64 + LONGEST,
};

static alignas(64) char source[ROOM], target[ROOM], expected[ROOM];

static void check_both_ways(const struct vectors *vectors, size_t window_at, size_t len)
{
    size_t span = 2 * GUARD + 64 + len, other_at = GUARD + (window_at * 7 + len) % 64;

    for (int stores = 0; stores < 2; stores++) {
        size_t to = stores ? window_at : other_at, from = stores ? other_at : window_at;

        memset(target, 0xa5, span);
        memset(expected, 0xa5, span);
        memcpy(expected + to, source + from, len);
        if (stores)
            ferry__window_store(vectors, target + to, source + from, len);
        else
            ferry__window_load(vectors, target + to, source + from, len);
        if (memcmp(target, expected, span) != 0)
            fail_because("%s %s of %zu bytes at %zu is wrong", vectors->name,
                         stores ? "store" : "load", len, window_at % 64);
    }
}

TEST(every_size_and_alignment_is_copied_exactly_by_every_instruction_set)
{
    static const size_t long_ones[] = {4095, 4096, 4097, LONGEST};

    pattern_fill(source, sizeof source, 1);
    for (const struct vectors *vectors = ferry__all_vectors; vectors->name; vectors++) {
        for (size_t at = GUARD; vectors->usable() && at <= GUARD + 64; at++) {
            for (size_t len = 0; len <= 300; len++)
                check_both_ways(vectors, at, len);
            for (size_t i = 0; i < COUNT_OF(long_ones); i++)
                check_both_ways(vectors, at, long_ones[i]);
        }
    }
}

TEST(the_widest_usable_instruction_set_is_chosen)
{
    const struct vectors *chosen = ferry__vectors();

    assert_true(chosen->usable());
    for (const struct vectors *wider = ferry__all_vectors; wider < chosen; wider++)
        assert_false(wider->usable());
}
