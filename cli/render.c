#include "render.h"

#include <string.h>

#include "source.h"
#include "text.h"
#include "units.h"
#include "values.h"

/* Where the samples of one Y4M plane lie in a frame. */
struct plane {
    const unsigned char *first;
    size_t stride, step; /* from row to row, and from sample to sample */
    /* In the Y4M. */
    size_t rows, row_bytes, sample_bytes;
    unsigned shift; /* brings a sample up to the Y4M's bits */
};

static void add(struct pieces *pieces, const void *data, size_t len)
{
    if (len > 0)
        pieces->at[pieces->count++] = (struct iovec){(void *)data, len};
}

static bool is_y4m_header(const char *note)
{
    return !strncmp(note, Y4M_MAGIC, strlen(Y4M_MAGIC));
}

static bool picture_for(const ferry_layout *layout, struct y4m_picture *picture)
{
    return layout->kind == FERRY_IMAGE && y4m_picture_for(&layout->image, picture);
}

static int take_header(struct renderer *renderer, const char *note)
{
    const char *why = "its line is too long";

    snprintf(renderer->header, sizeof renderer->header, "%s\n", note);
    int len =
        y4m_parse_header(renderer->header, strlen(renderer->header), &renderer->picture, &why);
    if (len <= 0)
        return fail("the publisher's note is a bad Y4M header: %s", why);
    renderer->header[len] = '\0';
    return EXIT_SUCCESS;
}

static int make_header(struct renderer *renderer, const char *note, const ferry_layout *layout)
{
    struct rate rate = renderer->rate;

    if (!picture_for(layout, &renderer->picture))
        return fail("Y4M cannot hold this stream's frames, which are %s", as_layout(layout).text);
    if (!rate.frames && (strncmp(note, RATE_NOTE, strlen(RATE_NOTE)) ||
                         !scan_rate(note + strlen(RATE_NOTE), &rate)))
        rate = (struct rate){.frames = 30, .seconds = 1};
    y4m_format_header(renderer->header, &renderer->picture, rate);
    return EXIT_SUCCESS;
}

static int start(struct renderer *renderer, const char *note, const ferry_frame_info *first)
{
    renderer->started = true;
    renderer->is_y4m = renderer->want_y4m || is_y4m_header(note);
    renderer->keeps_clipping = !renderer->want_y4m && first->sequence == 0 &&
                               !memcmp(first->user, Y4M_CLIPPED, sizeof Y4M_CLIPPED);
    if (!renderer->is_y4m)
        return EXIT_SUCCESS;

    int status = is_y4m_header(note) ? take_header(renderer, note)
                                     : make_header(renderer, note, &first->layout);
    if (status == EXIT_SUCCESS && !(renderer->repacked = malloc(renderer->picture.size)))
        return fail("out of memory");
    return status;
}

static bool fits(const struct y4m_picture *picture, const ferry_layout *layout)
{
    struct y4m_picture needed;
    const ferry_image *have = &picture->layout.image, *need = &needed.layout.image;

    return picture_for(layout, &needed) && need->format == have->format &&
           need->bits == have->bits && need->width == have->width && need->height == have->height;
}

/* Finds plane `index` of the Y4M in a frame that fits it. False past the last. */
static bool locate_plane(const struct renderer *renderer, ferry_frame *frame, size_t index,
                         struct plane *plane)
{
    const ferry_image *from = &ferry_frame_describe(frame)->layout.image;
    const ferry_image *to = &renderer->picture.layout.image;

    if (!ferry_image_plane(to, index, &plane->rows, &plane->row_bytes))
        return false;

    bool interleaved = from->format == FERRY_NV12 && index > 0;
    const ferry_plane *source = &from->planes[interleaved ? 1 : index];

    plane->sample_bytes = bits_of(to) > 8 ? 2 : 1;
    plane->shift = bits_of(to) - bits_of(from);
    plane->first =
        renderer->bytes + source->offset + (interleaved ? (index - 1) * plane->sample_bytes : 0);
    plane->stride = source->stride;
    plane->step = (interleaved ? 2 : 1) * plane->sample_bytes;
    return true;
}

static bool rows_are_ready(const struct plane *plane)
{
    return plane->step == plane->sample_bytes && plane->shift == 0;
}

/* By value, so that the compiler knows that the stores leave `plane` alone. */
static void repack_row(unsigned char *to, const unsigned char *from, struct plane plane)
{
    if (rows_are_ready(&plane)) {
        memcpy(to, from, plane.row_bytes);
    } else if (plane.sample_bytes == 1) {
        for (size_t at = 0; at < plane.row_bytes; at++)
            to[at] = from[at * plane.step] << plane.shift;
    } else {
        for (size_t at = 0; at < plane.row_bytes; at += 2, from += plane.step) {
            unsigned sample = (from[0] | from[1] << 8) << plane.shift;

            to[at] = sample;
            to[at + 1] = sample >> 8;
        }
    }
}

static void add_planes(struct renderer *renderer, ferry_frame *frame, struct pieces *out)
{
    const struct y4m_picture *picture = &renderer->picture;
    bool clip = renderer->keeps_clipping && y4m_clipped_size(picture) < picture->size;
    struct plane plane;

    for (size_t index = 0; locate_plane(renderer, frame, index, &plane); index++) {
        size_t kept = plane.row_bytes - (clip && index > 0);
        unsigned char *repacked = renderer->repacked + picture->layout.image.planes[index].offset;
        bool in_place = rows_are_ready(&plane) && plane.stride == kept;

        for (size_t row = 0; !in_place && row < plane.rows; row++)
            repack_row(repacked + row * kept, plane.first + row * plane.stride, plane);
        add(out, in_place ? plane.first : repacked, plane.rows * kept);
    }
}

static void add_frame_line(const struct renderer *renderer, const char *note, ferry_frame *frame,
                           struct pieces *out)
{
    size_t size = ferry_frame_size(frame), pixels = size;

    ferry_layout_size(&ferry_frame_describe(frame)->layout, &pixels);
    const char *rest = (char *)renderer->bytes + pixels;

    add(out, Y4M_FRAME, strlen(Y4M_FRAME));
    if (is_y4m_header(note) && y4m_are_parameters(rest, size - pixels))
        add(out, rest, size - pixels);
    add(out, "\n", 1);
}

/* A frame on a GPU is copied down: even with a window, that is faster than reading it in place. */
static int find_bytes(struct renderer *renderer, ferry_frame *frame)
{
    ferry_buf *buf = ferry_frame_buf(frame);
    ferry_buf_info info;

    ferry_buf_describe(buf, &info);
    if (strcmp(info.device, "host") != 0) {
        if (!renderer->download || ferry_buf_size(renderer->download) < info.size) {
            ferry_buf_unref(renderer->download);
            renderer->download = NULL;
            if (ferry_buf_new(&renderer->download, info.size, NULL) < 0)
                return fail("%s", ferry_error());
        }
        if (ferry_buf_copy(renderer->download, 0, buf, 0, info.size) < 0)
            return fail("%s", ferry_error());
        buf = renderer->download;
    }
    renderer->bytes = ferry_buf_data(buf);
    return EXIT_SUCCESS;
}

int render_frame(struct renderer *renderer, const char *note, ferry_frame *frame,
                 struct pieces *out)
{
    const ferry_frame_info *info = ferry_frame_describe(frame);

    out->count = 0;
    if (find_bytes(renderer, frame) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    if (!renderer->started) {
        if (start(renderer, note, info) != EXIT_SUCCESS)
            return EXIT_FAILURE;
        add(out, renderer->header, strlen(renderer->header));
    }
    if (!renderer->is_y4m) {
        if (is_y4m_header(note))
            return fail("the new publisher sends Y4M, which cannot follow the output so far");
        add(out, renderer->bytes, ferry_frame_size(frame));
        return EXIT_SUCCESS;
    }
    if (!fits(&renderer->picture, &info->layout))
        return fail("the frames changed from %s to %s, and one Y4M cannot hold both",
                    as_layout(&renderer->picture.layout).text, as_layout(&info->layout).text);
    add_frame_line(renderer, note, frame, out);
    add_planes(renderer, frame, out);
    return EXIT_SUCCESS;
}

int render_end(struct renderer *renderer, const char *note, struct pieces *out)
{
    out->count = 0;
    if (renderer->started || !is_y4m_header(note))
        return EXIT_SUCCESS;
    if (take_header(renderer, note) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    add(out, renderer->header, strlen(renderer->header));
    return EXIT_SUCCESS;
}

void renderer_free(struct renderer *renderer)
{
    free(renderer->repacked);
    ferry_buf_unref(renderer->download);
}
