/* Tensors and images, right and wrong. */
#include "support/test.h"

static size_t reach_of(const ferry_layout *layout)
{
    size_t size = 0;

    assert_ok(ferry_layout_size(layout, &size));
    return size;
}

static void assert_invalid(ferry_layout layout)
{
    size_t size = 7;

    assert_error(ferry_layout_size(&layout, &size), -EINVAL, "");
    assert_int_equal(size, 7);
}

static ferry_layout tensor_of(ferry_type type, size_t ndim, const uint64_t *shape)
{
    ferry_layout layout;
    size_t size = 0;

    assert_ok(ferry_layout_tensor(&layout, &size, type, ndim, shape));
    assert_int_equal(layout.kind, FERRY_TENSOR);
    assert_int_equal(reach_of(&layout), size);
    return layout;
}

static ferry_layout image_of(ferry_format format, uint32_t width, uint32_t height, uint32_t bits)
{
    ferry_layout layout;
    size_t size = 0;

    assert_ok(ferry_layout_image(&layout, &size, format, width, height, bits));
    assert_int_equal(layout.kind, FERRY_IMAGE);
    assert_int_equal(reach_of(&layout), size);
    return layout;
}

TEST(every_type_has_a_name_and_a_size)
{
    static const struct {
        const char *name;
        size_t size;
    } types[] = {
        {"uint8", 1},   {"int8", 1},    {"uint16", 2},    {"int16", 2},       {"uint32", 4},
        {"int32", 4},   {"uint64", 8},  {"int64", 8},     {"float16", 2},     {"bfloat16", 2},
        {"float32", 4}, {"float64", 8}, {"complex64", 8}, {"complex128", 16}, {"bool", 1},
    };
    static const int unknown[] = {0, -1, FERRY_BOOL + 1, INT32_MAX};

    for (size_t i = 0; i < COUNT_OF(types); i++) {
        assert_string_equal(ferry_type_name(FERRY_UINT8 + i), types[i].name);
        assert_int_equal(ferry_type_size(FERRY_UINT8 + i), types[i].size);
    }
    for (size_t i = 0; i < COUNT_OF(unknown); i++) {
        assert_null(ferry_type_name(unknown[i]));
        assert_int_equal(ferry_type_size(unknown[i]), 0);
    }
}

TEST(plain_bytes_reach_over_nothing_and_an_unknown_kind_is_refused)
{
    assert_int_equal(reach_of(&(ferry_layout){.kind = FERRY_BYTES}), 0);
    assert_invalid((ferry_layout){.kind = FERRY_IMAGE + 1});
    assert_invalid((ferry_layout){.kind = -1});
}

TEST(a_new_tensor_is_row_major_without_gaps)
{
    const uint64_t shape[] = {2, 3, 5}, strides[] = {60, 20, 4};
    ferry_layout layout = tensor_of(FERRY_FLOAT32, 3, shape);

    assert_int_equal(layout.tensor.type, FERRY_FLOAT32);
    assert_int_equal(layout.tensor.ndim, 3);
    assert_memory_equal(layout.tensor.shape, shape, sizeof shape);
    assert_memory_equal(layout.tensor.strides, strides, sizeof strides);
    assert_int_equal(reach_of(&layout), 120);
}

TEST(a_tensor_may_be_a_scalar_or_empty_or_have_eight_dimensions)
{
    ferry_layout scalar = tensor_of(FERRY_COMPLEX128, 0, NULL);
    ferry_layout empty = tensor_of(FERRY_INT32, 3, (uint64_t[]){4, 0, 4});
    ferry_layout full = tensor_of(FERRY_BOOL, 8, (uint64_t[]){2, 2, 2, 2, 2, 2, 2, 2});

    assert_int_equal(reach_of(&scalar), 16);
    assert_int_equal(reach_of(&empty), 0);
    assert_int_equal(reach_of(&full), 256);
}

static void assert_no_tensor(ferry_type type, size_t ndim, const uint64_t *shape)
{
    ferry_layout layout = {.kind = FERRY_IMAGE};
    size_t size = 7;

    assert_error(ferry_layout_tensor(&layout, &size, type, ndim, shape), -EINVAL, "");
    assert_int_equal(layout.kind, FERRY_IMAGE);
    assert_int_equal(size, 7);
}

TEST(a_bad_tensor_is_refused)
{
    const uint64_t ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    ferry_layout layout = tensor_of(FERRY_UINT8, 1, ones);

    assert_no_tensor(0, 1, ones);
    assert_no_tensor(FERRY_BOOL + 1, 1, ones);
    assert_no_tensor(FERRY_UINT8, FERRY_MAX_DIMS + 1, ones);
    assert_no_tensor(FERRY_UINT8, ((size_t)1 << 32) + 1, ones);
    assert_no_tensor(FERRY_UINT8, 2, (uint64_t[]){UINT64_C(1) << 32, UINT64_C(1) << 32});
    assert_no_tensor(FERRY_INT64, 1, (uint64_t[]){UINT64_C(1) << 61});

    layout.tensor.ndim = FERRY_MAX_DIMS + 1;
    assert_invalid(layout);
    layout.tensor = (ferry_tensor){.type = FERRY_BOOL + 1};
    assert_invalid(layout);
}

TEST(any_strides_reach_to_the_last_element_or_are_refused_for_overflow)
{
    uint64_t random = 1;

    for (int i = 0; i < 20000; i++) {
        ferry_layout layout = {.kind = FERRY_TENSOR};
        ferry_tensor *tensor = &layout.tensor;

        tensor->type = FERRY_UINT8 + random_below(&random, FERRY_BOOL);
        tensor->ndim = random_below(&random, FERRY_MAX_DIMS + 1);
        unsigned __int128 reach = ferry_type_size(tensor->type);

        for (size_t dim = 0; dim < tensor->ndim; dim++) {
            tensor->shape[dim] = 1 + random_size(&random, 36);
            tensor->strides[dim] = random_size(&random, 44) * ferry_type_size(tensor->type);
            reach += (unsigned __int128)(tensor->shape[dim] - 1) * tensor->strides[dim];
        }
        if (reach > SIZE_MAX)
            assert_invalid(layout);
        else if (reach <= PTRDIFF_MAX)
            assert_int_equal(reach_of(&layout), (size_t)reach);
    }
}

/* At 7 by 5 pixels, where all chroma has to be rounded up. */
static const struct {
    const char *name;
    struct {
        size_t rows, samples;
    } planes[FERRY_MAX_PLANES + 1];
} formats[] = {
    [FERRY_GREY] = {"grey", {{5, 7}}},
    [FERRY_RGB] = {"rgb", {{5, 21}}},
    [FERRY_RGBA] = {"rgba", {{5, 28}}},
    [FERRY_NV12] = {"nv12", {{5, 7}, {3, 8}}},
    [FERRY_I420] = {"i420", {{5, 7}, {3, 4}, {3, 4}}},
    [FERRY_I422] = {"i422", {{5, 7}, {5, 4}, {5, 4}}},
    [FERRY_I444] = {"i444", {{5, 7}, {5, 7}, {5, 7}}},
    [FERRY_I411] = {"i411", {{5, 7}, {5, 2}, {5, 2}}},
    [FERRY_I444A] = {"i444a", {{5, 7}, {5, 7}, {5, 7}, {5, 7}}},
};

static void assert_planes(ferry_format format, uint32_t bits)
{
    ferry_layout layout = image_of(format, 7, 5, bits);
    size_t plane = 0, offset = 0, rows, row_bytes;

    for (; ferry_image_plane(&layout.image, plane, &rows, &row_bytes); plane++) {
        assert_int_equal(rows, formats[format].planes[plane].rows);
        assert_int_equal(row_bytes, formats[format].planes[plane].samples * (bits > 8 ? 2 : 1));
        assert_int_equal(layout.image.planes[plane].offset, offset);
        assert_int_equal(layout.image.planes[plane].stride, row_bytes);
        offset += rows * row_bytes;
    }
    assert_int_equal(formats[format].planes[plane].rows, 0);
    assert_false(ferry_image_plane(&layout.image, SIZE_MAX, &rows, &row_bytes));
    assert_int_equal(reach_of(&layout), offset);
}

TEST(every_format_has_a_name_and_its_planes_at_every_depth)
{
    for (ferry_format format = FERRY_GREY; format < COUNT_OF(formats); format++) {
        assert_string_equal(ferry_format_name(format), formats[format].name);
        for (uint32_t bits = 0; bits <= 16; bits++)
            assert_planes(format, bits);
    }
    assert_null(ferry_format_name(0));
    assert_null(ferry_format_name(COUNT_OF(formats)));
}

TEST(planes_may_be_padded_and_in_any_order)
{
    ferry_layout layout = image_of(FERRY_NV12, 100, 10, 8);

    layout.image.planes[0] = (ferry_plane){.offset = 4096, .stride = 128};
    layout.image.planes[1] = (ferry_plane){.offset = 0, .stride = 256};
    assert_int_equal(reach_of(&layout), 4096 + 9 * 128 + 100);
}

TEST(the_widest_image_rounds_its_chroma_without_wrapping)
{
    ferry_layout layout = image_of(FERRY_I420, UINT32_MAX, 1, 8);

    assert_int_equal(reach_of(&layout), UINT32_MAX + (UINT64_C(1) << 32));
}

TEST(a_bad_image_is_refused)
{
    static const ferry_image bad[] = {
        {.format = 0, .width = 2, .height = 2},
        {.format = FERRY_I444A + 1, .width = 2, .height = 2},
        {.format = FERRY_GREY, .width = 2, .height = 2, .bits = 17},
        {.format = FERRY_RGBA, .width = UINT32_MAX, .height = UINT32_MAX},
        {.format = FERRY_I444, .width = UINT32_MAX, .height = UINT32_MAX / 2},
    };

    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        ferry_layout layout = {.kind = FERRY_TENSOR};
        size_t size = 7;

        assert_error(ferry_layout_image(&layout, &size, bad[i].format, bad[i].width, bad[i].height,
                                        bad[i].bits),
                     -EINVAL, "");
        assert_int_equal(layout.kind, FERRY_TENSOR);
        assert_int_equal(size, 7);
        assert_invalid((ferry_layout){.kind = FERRY_IMAGE, .image = bad[i]});
    }
}

TEST(a_plane_whose_rows_overlap_or_overflow_is_refused)
{
    static const ferry_plane bad[] = {
        {.stride = 3},
        {.stride = UINT64_C(1) << 63},
        {.offset = UINT64_MAX, .stride = 4},
        {.offset = UINT64_MAX - 11, .stride = 4},
    };

    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        ferry_layout layout = image_of(FERRY_I420, 7, 5, 8);

        layout.image.planes[2] = bad[i];
        assert_invalid(layout);
    }
}
