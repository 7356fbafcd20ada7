#include "y4m.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define LEN(literal) (sizeof(literal) - 1)

struct span {
    const char *text;
    size_t len;
};

/* The values of the C tag. Of those that fit an image, the first is the one to write. */
static const struct colour_space {
    const char *name;
    ferry_format format;
    uint32_t bits;
} colour_spaces[] = {
    {"420jpeg", FERRY_I420, 8},   {"420mpeg2", FERRY_I420, 8}, {"420paldv", FERRY_I420, 8},
    {"420", FERRY_I420, 8},       {"420p9", FERRY_I420, 9},    {"420p10", FERRY_I420, 10},
    {"420p12", FERRY_I420, 12},   {"420p14", FERRY_I420, 14},  {"420p16", FERRY_I420, 16},
    {"422", FERRY_I422, 8},       {"422p9", FERRY_I422, 9},    {"422p10", FERRY_I422, 10},
    {"422p12", FERRY_I422, 12},   {"422p14", FERRY_I422, 14},  {"422p16", FERRY_I422, 16},
    {"444", FERRY_I444, 8},       {"444p9", FERRY_I444, 9},    {"444p10", FERRY_I444, 10},
    {"444p12", FERRY_I444, 12},   {"444p14", FERRY_I444, 14},  {"444p16", FERRY_I444, 16},
    {"mono", FERRY_GREY, 8},      {"mono9", FERRY_GREY, 9},    {"mono10", FERRY_GREY, 10},
    {"mono12", FERRY_GREY, 12},   {"mono16", FERRY_GREY, 16},  {"411", FERRY_I411, 8},
    {"444alpha", FERRY_I444A, 8}, {NULL, FERRY_GREY, 0},
};

static const struct colour_space *colour_space_named(struct span name)
{
    for (const struct colour_space *space = colour_spaces; space->name; space++) {
        if (name.text && strlen(space->name) == name.len &&
            !strncasecmp(space->name, name.text, name.len))
            return space;
    }
    return NULL;
}

static const struct colour_space *colour_space_for(const ferry_image *image)
{
    ferry_format format = image->format == FERRY_NV12 ? FERRY_I420 : image->format;

    for (const struct colour_space *space = colour_spaces; space->name; space++) {
        if (space->format == format && space->bits >= image->bits)
            return space;
    }
    return NULL;
}

static bool make_picture(struct y4m_picture *picture, const struct colour_space *space,
                         uint32_t width, uint32_t height)
{
    return ferry_layout_image(&picture->layout, &picture->size, space->format, width, height,
                              space->bits) == 0 &&
           picture->size <= FERRY_MAX_FRAME;
}

static int refuse(const char **why, const char *reason)
{
    *why = reason;
    return -1;
}

/* Whether the bytes agree with `word` as far as both go. */
static bool may_start_with(const void *bytes, size_t len, const char *word)
{
    return !memcmp(bytes, word, len < strlen(word) ? len : strlen(word));
}

static int line_length(const char *text, size_t len, const char **why)
{
    for (size_t at = 0; at < len && at < Y4M_MAX_LINE; at++) {
        if (text[at] == '\n')
            return at + 1;
        if (text[at] == '\0')
            return refuse(why, "its line holds a NUL byte");
    }
    return len < Y4M_MAX_LINE ? 0 : refuse(why, "its line is too long");
}

/* The value of the last tag that starts with `key`; its text is NULL if there is none. The tags end
 * with a newline. */
static struct span find_tag(const char *tags, const char *key)
{
    struct span value = {0};

    for (const char *tag = tags; *tag != '\n';) {
        size_t len = 0;

        while (tag[len] != ' ' && tag[len] != '\n')
            len++;
        if (len >= strlen(key) && !memcmp(tag, key, strlen(key)))
            value = (struct span){tag + strlen(key), len - strlen(key)};
        tag += len + (tag[len] == ' ');
    }
    return value;
}

/* 0 unless it is a number that fits. */
static uint32_t dimension(struct span digits)
{
    uint64_t value = 0;

    for (size_t i = 0; i < digits.len; i++) {
        value = 10 * value + (digits.text[i] - '0');
        if (digits.text[i] < '0' || digits.text[i] > '9' || value > UINT32_MAX)
            return 0;
    }
    return value;
}

/* Without a C tag, XYSCSS is the older way to say the same, and 4:2:0 the default. */
static const struct colour_space *find_colour_space(const char *tags)
{
    struct span name = find_tag(tags, "C");
    if (name.text)
        return colour_space_named(name);

    const struct colour_space *older = colour_space_named(find_tag(tags, "XYSCSS="));
    return older ? older : colour_spaces;
}

int y4m_parse_header(const void *bytes, size_t len, struct y4m_picture *picture, const char **why)
{
    if (!may_start_with(bytes, len, Y4M_MAGIC))
        return refuse(why, "it does not start with YUV4MPEG2");

    int line_len = line_length(bytes, len, why);
    if (line_len <= 0)
        return line_len;

    const char *tags = (const char *)bytes + LEN(Y4M_MAGIC);
    uint32_t width = dimension(find_tag(tags, "W")), height = dimension(find_tag(tags, "H"));
    const struct colour_space *space = find_colour_space(tags);

    if (!width)
        return refuse(why, "its width (W) is missing, zero or absurd");
    if (!height)
        return refuse(why, "its height (H) is missing, zero or absurd");
    if (!space)
        return refuse(why, "its colour space (C) is unknown");
    if (!make_picture(picture, space, width, height))
        return refuse(why, "its frames would be larger than 1 GiB");
    return line_len;
}

int y4m_parse_frame(const void *bytes, size_t len, const char **why)
{
    if (!may_start_with(bytes, len, Y4M_FRAME " ") && !may_start_with(bytes, len, Y4M_FRAME "\n"))
        return refuse(why, "it does not start with FRAME");
    return line_length(bytes, len, why);
}

bool y4m_are_parameters(const void *bytes, size_t len)
{
    return len > 0 && len < Y4M_MAX_LINE - LEN(Y4M_FRAME) && *(const char *)bytes == ' ' &&
           !memchr(bytes, '\n', len) && !memchr(bytes, '\0', len);
}

bool y4m_picture_for(const ferry_image *image, struct y4m_picture *picture)
{
    const struct colour_space *space = colour_space_for(image);

    return space && make_picture(picture, space, image->width, image->height);
}

void y4m_format_header(char line[Y4M_MAX_LINE], const struct y4m_picture *picture, struct rate rate)
{
    const ferry_image *image = &picture->layout.image;

    snprintf(line, Y4M_MAX_LINE,
             Y4M_MAGIC "W%" PRIu32 " H%" PRIu32 " F%" PRIu32 ":%" PRIu32 " Ip A1:1 C%s\n",
             image->width, image->height, rate.frames, rate.seconds, colour_space_for(image)->name);
}

/* The rows of both chroma planes, if they are ones that get clipped. */
static size_t rows_to_clip(const ferry_image *image)
{
    size_t rows, row_bytes;

    if ((image->format != FERRY_I420 && image->format != FERRY_I422) || image->bits <= 8 ||
        image->width % 2 == 0)
        return 0;
    ferry_image_plane(image, 1, &rows, &row_bytes);
    return 2 * rows;
}

size_t y4m_clipped_size(const struct y4m_picture *picture)
{
    return picture->size - rows_to_clip(&picture->layout.image);
}

/* The high byte that brings a sample nearest to its neighbour. */
static unsigned char guess_high_byte(int low, int neighbour, uint32_t bits)
{
    int high = (neighbour - low + 128) / 256, most = (1 << (bits - 8)) - 1;

    return high < most ? high : most;
}

void y4m_unclip(const struct y4m_picture *picture, unsigned char *data)
{
    const ferry_image *image = &picture->layout.image;
    unsigned char *chroma = data + image->planes[1].offset;
    size_t stride = image->planes[1].stride;

    for (size_t row = rows_to_clip(image); row-- > 0;) {
        unsigned char *last = chroma + (row + 1) * stride - 2;

        memmove(chroma + row * stride, chroma + row * (stride - 1), stride - 1);
        int neighbour = stride > 2 ? last[-2] | last[-1] << 8 : 1 << (image->bits - 1);
        last[1] = guess_high_byte(last[0], neighbour, image->bits);
    }
}
