#include "source.h"

#include <inttypes.h>
#include <string.h>

#include "text.h"

/* Little, since the pixels that come with a line are copied once more than the rest. */
#define LINE_READ 256

static int read_header(struct source *source)
{
    struct reader *input = &source->input;
    const char *why = "the input ends in the middle of it";
    int len;

    do
        len = y4m_parse_header(input->ahead, input->len, &source->picture, &why);
    while (len == 0 && reader_more(input, LINE_READ));
    if (input->failed)
        return EXIT_FAILURE;
    if (len <= 0)
        return fail("bad Y4M header: %s; --format bytes sends any input as it is", why);

    reader_take(input, source->note, len);
    source->note[len - 1] = '\0';
    return EXIT_SUCCESS;
}

int source_start(struct source *source)
{
    if (source->kind == SOURCE_UNKNOWN)
        source->kind = reader_sees(&source->input, Y4M_MAGIC) ? SOURCE_Y4M : SOURCE_BYTES;
    if (source->input.failed)
        return EXIT_FAILURE;
    return source->kind == SOURCE_Y4M ? read_header(source) : EXIT_SUCCESS;
}

static int cut_off(const struct source *source, size_t got)
{
    if (source->input.failed)
        return EXIT_FAILURE;
    return fail("the last frame is cut off: the input ends after %" PRIu64
                " whole frames and %zu of the next one's %zu bytes",
                source->frames, got, source->picture.size);
}

static int read_frame_line(struct source *source)
{
    struct reader *input = &source->input;
    const char *why;
    int len;

    do
        len = y4m_parse_frame(input->ahead, input->len, &why);
    while (len == 0 && reader_more(input, LINE_READ));
    if (len == 0)
        return cut_off(source, 0);
    if (len < 0)
        return fail("bad Y4M frame after %" PRIu64 " whole ones: %s", source->frames, why);

    reader_take(input, source->line, len);
    source->parameters_len = len - strlen(Y4M_FRAME "\n");
    return EXIT_SUCCESS;
}

int source_await(struct source *source, size_t *size)
{
    struct reader *input = &source->input;
    bool bytes = source->kind == SOURCE_BYTES;

    *size = 0;
    if (input->len == 0 && !reader_more(input, bytes ? READER_CAPACITY : LINE_READ))
        return input->failed ? EXIT_FAILURE : EXIT_SUCCESS;
    if (source->kind == SOURCE_Y4M && read_frame_line(source) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    *size = bytes ? input->len : source->picture.size + source->parameters_len;
    return EXIT_SUCCESS;
}

static bool at_frame_or_end(struct reader *input)
{
    return reader_sees(input, Y4M_FRAME) || (input->len == 0 && !input->failed);
}

/* Returns how many of the picture's bytes it has. Where the first one ends tells whether they are
 * all clipped. */
static size_t read_y4m_picture(struct source *source, unsigned char *data)
{
    size_t full = source->picture.size, clipped = y4m_clipped_size(&source->picture);
    size_t got = reader_take(&source->input, data, clipped);

    if (got < clipped || got == full)
        return got;
    if (source->frames == 0)
        source->clipped = at_frame_or_end(&source->input);
    if (!source->clipped)
        return got + reader_take(&source->input, data + got, full - got);
    y4m_unclip(&source->picture, data);
    return full;
}

static int read_picture(struct source *source, ferry_frame *frame)
{
    ferry_frame_info *info = ferry_frame_describe(frame);
    unsigned char *data = ferry_frame_data(frame);
    size_t size = source->picture.size;
    size_t got = source->kind == SOURCE_Y4M ? read_y4m_picture(source, data)
                                            : reader_take(&source->input, data, size);

    if (got < size)
        return cut_off(source, got);
    memcpy(data + size, source->line + strlen(Y4M_FRAME), source->parameters_len);
    info->layout = source->picture.layout;
    if (source->clipped)
        memcpy(info->user, Y4M_CLIPPED, sizeof Y4M_CLIPPED);
    return EXIT_SUCCESS;
}

int source_fill(struct source *source, ferry_frame *frame)
{
    if (source->kind == SOURCE_BYTES)
        reader_take(&source->input, ferry_frame_data(frame), ferry_frame_size(frame));
    else if (read_picture(source, frame) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    source->frames++;
    return EXIT_SUCCESS;
}
