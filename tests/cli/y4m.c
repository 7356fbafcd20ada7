/* The command's Y4M parser, on bytes alone. */
#include "support/test.h"

#include "y4m.h"

static const char typical[] = "YUV4MPEG2 W33 H17 F30000:1001 Ip A1:1 C420p10 XYSCSS=420P10\n";

static int parse(const char *line, struct y4m_picture *picture)
{
    const char *why = NULL;
    int result = y4m_parse_header(line, strlen(line), picture, &why);

    assert_int_equal(why != NULL, result < 0);
    return result;
}

TEST(headers_give_their_pictures)
{
    static const struct {
        const char *line;
        ferry_format format;
        size_t size;
    } cases[] = {
        {"YUV4MPEG2 W5 H3\n", FERRY_I420, 27},
        {"YUV4MPEG2  H3  W5 C420paldv \n", FERRY_I420, 27},
        {"YUV4MPEG2 W5 H3 C420p9\n", FERRY_I420, 54},
        {"YUV4MPEG2 W5 H3 C411\n", FERRY_I411, 27},
        {"YUV4MPEG2 W5 H3 XYSCSS=422\n", FERRY_I422, 33},
        {"YUV4MPEG2 W5 H3 C444alpha XYSCSS=444\n", FERRY_I444A, 60},
        {"YUV4MPEG2 W5 H3 XW9 XCmono Znew XYSCSS=odd\n", FERRY_I420, 27},
        {"YUV4MPEG2 W5 H3 Cmono16\n", FERRY_GREY, 30},
        {"YUV4MPEG2 W32768 H32768 Cmono\n", FERRY_GREY, GIB},
    };
    struct y4m_picture picture;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(parse(cases[i].line, &picture), strlen(cases[i].line));
        assert_int_equal(picture.layout.image.format, cases[i].format);
        assert_int_equal(picture.size, cases[i].size);
    }
}

TEST(absurd_headers_are_refused)
{
    static const char *const lines[] = {
        "YUV4MPEG3",
        "YUV4MPEG2 \n",
        "YUV4MPEG2 W5\n",
        "YUV4MPEG2 W0 H3\n",
        "YUV4MPEG2 W-5 H3\n",
        "YUV4MPEG2 W5x H3\n",
        "YUV4MPEG2 W4294967301 H3\n",
        "YUV4MPEG2 W18446744073709551621 H3\n",
        "YUV4MPEG2 W4294967295 H4294967295 C444p16\n",
        "YUV4MPEG2 W2147483648 H2147483648 C444alpha\n",
        "YUV4MPEG2 W32768 H32769 Cmono\n",
        "YUV4MPEG2 W5 H3 C\n",
        "YUV4MPEG2 W5 H3 C420p99\n",
    };
    struct y4m_picture picture;

    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_int_equal(parse(lines[i], &picture), -1);
}

TEST(the_longest_line_fits_in_a_note)
{
    char line[Y4M_MAX_LINE + 2];
    struct y4m_picture picture;

    snprintf(line, sizeof line, "%-*s\n", FERRY_MAX_NOTE - 1, "YUV4MPEG2 W5 H3");
    assert_int_equal(parse(line, &picture), FERRY_MAX_NOTE);
    snprintf(line, sizeof line, "%-*s\n", FERRY_MAX_NOTE, "YUV4MPEG2 W5 H3");
    assert_int_equal(parse(line, &picture), -1);
}

TEST(part_of_a_line_asks_for_more)
{
    static const char frame[] = "FRAME Itp?\n";
    struct y4m_picture picture;
    const char *why;

    for (size_t len = 0; len < strlen(typical); len++)
        assert_int_equal(y4m_parse_header(typical, len, &picture, &why), 0);
    for (size_t len = 0; len < strlen(frame); len++)
        assert_int_equal(y4m_parse_frame(frame, len, &why), 0);
    assert_int_equal(y4m_parse_frame(frame, sizeof frame, &why), strlen(frame));
    assert_int_equal(y4m_parse_frame("FRAMES", 6, &why), -1);
}

/* What is accepted must be a picture that a header of our own describes the same way. */
static bool check_mutant(const char *bytes, size_t len)
{
    struct y4m_picture picture, again;
    char line[Y4M_MAX_LINE];
    const char *why;

    int result = y4m_parse_header(bytes, len, &picture, &why);
    if (result <= 0)
        return false;
    assert_ptr_equal(memchr(bytes, '\n', len), bytes + result - 1);
    assert_in_range(picture.size, 1, FERRY_MAX_FRAME);
    y4m_format_header(line, &picture, (struct rate){30, 1});
    assert_int_equal(parse(line, &again), strlen(line));
    assert_int_equal(again.size, picture.size);
    return true;
}

TEST(mutated_headers_are_refused_or_consistent)
{
    static const char likely[] = " \nWHCX0123456789p";
    uint64_t seed = 1;
    int accepted = 0;

    for (int round = 0; round < 50000; round++) {
        size_t len = sizeof typical - 1 - random_below(&seed, 2);
        char *bytes = malloc(len); /* exactly, so that ASan sees a read past the end */

        assert_non_null(bytes);
        memcpy(bytes, typical, len);
        for (uint64_t edits = 1 + random_below(&seed, 4); edits > 0; edits--) {
            size_t at = random_below(&seed, len);

            bytes[at] =
                edits % 3 ? likely[random_below(&seed, sizeof likely)] : (char)random_next(&seed);
        }
        accepted += check_mutant(bytes, len);
        free(bytes);
    }
    assert_in_range(accepted, 1000, 49000);
}

TEST(a_clipped_sample_is_restored_across_a_carry)
{
    /* Three samples of Y, then U and V of two each, less their last bytes. */
    unsigned char data[14] = {1, 0, 2, 0, 3, 0, 0xfe, 1, 0x02, 0x01, 2, 0xfd};
    static const unsigned char whole[] = {1, 0, 2, 0, 3, 0, 0xfe, 1, 0x02, 2, 0x01, 2, 0xfd, 1};
    struct y4m_picture picture;

    assert_true(parse("YUV4MPEG2 W3 H1 C422p10\n", &picture) > 0);
    assert_int_equal(y4m_clipped_size(&picture), 12);
    y4m_unclip(&picture, data);
    assert_memory_equal(data, whole, sizeof whole);
}
