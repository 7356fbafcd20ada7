#include "base/error.h"
#include "base/util.h"

#include <ferry/layout.h>
#include <inttypes.h>

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [FERRY_UINT8] = {"uint8", 1},         [FERRY_INT8] = {"int8", 1},
    [FERRY_UINT16] = {"uint16", 2},       [FERRY_INT16] = {"int16", 2},
    [FERRY_UINT32] = {"uint32", 4},       [FERRY_INT32] = {"int32", 4},
    [FERRY_UINT64] = {"uint64", 8},       [FERRY_INT64] = {"int64", 8},
    [FERRY_FLOAT16] = {"float16", 2},     [FERRY_BFLOAT16] = {"bfloat16", 2},
    [FERRY_FLOAT32] = {"float32", 4},     [FERRY_FLOAT64] = {"float64", 8},
    [FERRY_COMPLEX64] = {"complex64", 8}, [FERRY_COMPLEX128] = {"complex128", 16},
    [FERRY_BOOL] = {"bool", 1},
};

struct plane_shape {
    uint8_t samples;      /* at each position; 0 past the last plane */
    uint8_t across, down; /* pixels that share a position */
};

static const struct {
    const char *name;
    struct plane_shape planes[FERRY_MAX_PLANES];
} formats[] = {
    [FERRY_GREY] = {"grey", {{1, 1, 1}}},
    [FERRY_RGB] = {"rgb", {{3, 1, 1}}},
    [FERRY_RGBA] = {"rgba", {{4, 1, 1}}},
    [FERRY_NV12] = {"nv12", {{1, 1, 1}, {2, 2, 2}}},
    [FERRY_I420] = {"i420", {{1, 1, 1}, {1, 2, 2}, {1, 2, 2}}},
    [FERRY_I422] = {"i422", {{1, 1, 1}, {1, 2, 1}, {1, 2, 1}}},
    [FERRY_I444] = {"i444", {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}}},
    [FERRY_I411] = {"i411", {{1, 1, 1}, {1, 4, 1}, {1, 4, 1}}},
    [FERRY_I444A] = {"i444a", {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}}},
};

const char *ferry_type_name(ferry_type type)
{
    return (size_t)type < COUNT(types) ? types[type].name : NULL;
}

size_t ferry_type_size(ferry_type type)
{
    return (size_t)type < COUNT(types) ? types[type].size : 0;
}

const char *ferry_format_name(ferry_format format)
{
    return (size_t)format < COUNT(formats) ? formats[format].name : NULL;
}

bool ferry_image_plane(const ferry_image *image, size_t plane, size_t *rows, size_t *row_bytes)
{
    if (!ferry_format_name(image->format) || plane >= FERRY_MAX_PLANES)
        return false;
    struct plane_shape shape = formats[image->format].planes[plane];
    if (!shape.samples)
        return false;
    *rows = ((size_t)image->height + shape.down - 1) / shape.down;
    *row_bytes = ((size_t)image->width + shape.across - 1) / shape.across * shape.samples *
                 (image->bits > 8 ? 2 : 1);
    return true;
}

#define fail_overflow() fail_plain(-EINVAL, "the layout is too large: its size overflows")

/* Adds a product to `*sum`. False: it overflows. */
static bool add_product(uint64_t *sum, uint64_t a, uint64_t b)
{
    uint64_t product;
    return !__builtin_mul_overflow(a, b, &product) && !__builtin_add_overflow(*sum, product, sum);
}

static int tensor_size(const ferry_tensor *tensor, uint64_t *size)
{
    *size = ferry_type_size(tensor->type);
    if (!*size)
        return fail(-EINVAL, "the tensor's type, %d, is not a ferry_type", (int)tensor->type);
    if (tensor->ndim > FERRY_MAX_DIMS)
        return fail(-EINVAL, "the tensor has too many dimensions: the most is %d", FERRY_MAX_DIMS);
    bool fits = true;
    for (size_t i = 0; i < tensor->ndim; i++) {
        if (!tensor->shape[i]) {
            *size = 0;
            return 0;
        }
        fits = fits && add_product(size, tensor->shape[i] - 1, tensor->strides[i]);
    }
    return fits ? 0 : fail_overflow();
}

static int image_size(const ferry_image *image, uint64_t *size)
{
    if (!ferry_format_name(image->format))
        return fail(-EINVAL, "the image's format, %d, is not a ferry_format", (int)image->format);
    if (image->bits > 16)
        return fail(-EINVAL, "the image has %u bits a sample; the most is 16", image->bits);
    if (!image->width || !image->height)
        return fail_plain(-EINVAL, "the image's width or height is 0");
    size_t rows;
    size_t row_bytes;
    *size = 0;
    for (size_t i = 0; ferry_image_plane(image, i, &rows, &row_bytes); i++) {
        const ferry_plane *plane = &image->planes[i];
        uint64_t end = plane->offset;
        if (plane->stride < row_bytes)
            return fail(-EINVAL,
                        "the stride of plane %zu, %" PRIu64 ", is under its row of %zu bytes", i,
                        plane->stride, row_bytes);
        if (!add_product(&end, rows - 1, plane->stride) || !add_product(&end, 1, row_bytes))
            return fail_overflow();
        *size = max_u64(*size, end);
    }
    return 0;
}

int ferry_layout_size(const ferry_layout *layout, size_t *size)
{
    uint64_t bytes = 0;
    int err = 0;
    if (layout->kind == FERRY_TENSOR)
        err = tensor_size(&layout->tensor, &bytes);
    else if (layout->kind == FERRY_IMAGE)
        err = image_size(&layout->image, &bytes);
    else if (layout->kind != FERRY_BYTES)
        err = fail(-EINVAL, "the layout's kind, %d, is not a ferry_layout_kind", (int)layout->kind);
    if (!err)
        *size = bytes;
    return err;
}

static int deliver(ferry_layout *out, size_t *size, const ferry_layout *layout)
{
    int err = ferry_layout_size(layout, size);
    if (!err)
        memcpy(out, layout, sizeof *out);
    return err;
}

int ferry_layout_tensor(ferry_layout *out, size_t *size, ferry_type type, size_t ndim,
                        const uint64_t *shape)
{
    ferry_layout layout;
    memset(&layout, 0, sizeof layout);
    layout.kind = FERRY_TENSOR;
    layout.tensor.type = type;
    layout.tensor.ndim = min_u64(ndim, FERRY_MAX_DIMS + 1);
    uint64_t stride = ferry_type_size(type);
    for (size_t i = ndim <= FERRY_MAX_DIMS ? ndim : 0; i--;) {
        layout.tensor.shape[i] = shape[i];
        layout.tensor.strides[i] = stride;
        if (__builtin_mul_overflow(stride, max_u64(shape[i], 1), &stride))
            return fail_overflow();
    }
    return deliver(out, size, &layout);
}

int ferry_layout_image(ferry_layout *out, size_t *size, ferry_format format, uint32_t width,
                       uint32_t height, uint32_t bits)
{
    ferry_layout layout;
    memset(&layout, 0, sizeof layout);
    layout.kind = FERRY_IMAGE;
    layout.image = (ferry_image){.format = format, .bits = bits, .width = width, .height = height};
    uint64_t offset = 0;
    size_t rows;
    size_t row_bytes;
    for (size_t i = 0; ferry_image_plane(&layout.image, i, &rows, &row_bytes); i++) {
        layout.image.planes[i] = (ferry_plane){offset, row_bytes};
        if (!add_product(&offset, rows, row_bytes))
            return fail_overflow();
    }
    return deliver(out, size, &layout);
}
