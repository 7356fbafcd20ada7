/* How the bytes of a frame are arranged. Any thread may use these calls. */
#ifndef FERRY_LAYOUT_H
#define FERRY_LAYOUT_H

#include <ferry/base.h>

#define FERRY_MAX_DIMS 8
#define FERRY_MAX_PLANES 4

typedef enum {
    FERRY_BYTES = 0,
    FERRY_TENSOR,
    FERRY_IMAGE,
} ferry_layout_kind;

typedef enum {
    FERRY_UINT8 = 1,
    FERRY_INT8,
    FERRY_UINT16,
    FERRY_INT16,
    FERRY_UINT32,
    FERRY_INT32,
    FERRY_UINT64,
    FERRY_INT64,
    FERRY_FLOAT16,
    FERRY_BFLOAT16,
    FERRY_FLOAT32,
    FERRY_FLOAT64,
    FERRY_COMPLEX64,
    FERRY_COMPLEX128,
    FERRY_BOOL,
} ferry_type;

/* Where chroma is smaller than the image, its size is rounded up. */
typedef enum {
    FERRY_GREY = 1,
    FERRY_RGB,   /* one plane */
    FERRY_RGBA,  /* one plane */
    FERRY_NV12,  /* Y, then U and V interleaved at half the width and height */
    FERRY_I420,  /* Y, U, V; chroma at half the width and height */
    FERRY_I422,  /* chroma at half the width */
    FERRY_I444,  /* chroma at full size */
    FERRY_I411,  /* chroma at a quarter of the width */
    FERRY_I444A, /* Y, U, V, alpha */
} ferry_format;

typedef struct {
    ferry_type type;
    uint32_t ndim;
    uint64_t shape[FERRY_MAX_DIMS];
    uint64_t strides[FERRY_MAX_DIMS]; /* in bytes */
} ferry_tensor;

typedef struct {
    uint64_t offset, stride; /* in bytes: from the frame's start, and from row to row */
} ferry_plane;

typedef struct {
    ferry_format format;
    uint32_t bits; /* of a sample, up to 16, and 0 means 8; over 8 takes two bytes, low first */
    uint32_t width, height;
    ferry_plane planes[FERRY_MAX_PLANES];
} ferry_image;

typedef struct {
    ferry_layout_kind kind;
    union {
        ferry_tensor tensor;
        ferry_image image;
    };
    uint64_t reserved[2];
} ferry_layout;

/* Each fills in a layout without gaps, row-major, and gives the bytes that it needs. */
FERRY_API int ferry_layout_tensor(ferry_layout *out, size_t *size, ferry_type type, size_t ndim,
                                  const uint64_t *shape);
FERRY_API int ferry_layout_image(ferry_layout *out, size_t *size, ferry_format format,
                                 uint32_t width, uint32_t height, uint32_t bits);

/* Gives the bytes that a layout reaches over, or says what is wrong with it. */
FERRY_API int ferry_layout_size(const ferry_layout *layout, size_t *size);

/* The rows of a valid image's plane, and the bytes of pixels in each. False past its last plane. */
FERRY_API bool ferry_image_plane(const ferry_image *image, size_t plane, size_t *rows,
                                 size_t *row_bytes);

/* Static names, such as "float32" and "nv12"; NULL for a value past the last. */
FERRY_API const char *ferry_type_name(ferry_type type);
FERRY_API const char *ferry_format_name(ferry_format format);

/* The bytes of one element, or 0. */
FERRY_API size_t ferry_type_size(ferry_type type);

#endif
