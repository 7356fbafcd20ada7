/* The CPU's window onto GPU memory. */
#include "gpu.h"

#include <dlfcn.h>

static ferry_window_info describe_window(ferry_buf *buf)
{
    ferry_window_info info;

    ferry_buf_describe_window(buf, &info);
    return info;
}

GPU_TEST(maps_are_counted_and_described)
{
    ferry_buf *buf = gpu_pattern(3 * MIB, 1, ON_GPU), *slice = NULL;
    void *again = NULL;

    assert_non_null(strstr(describe_window(buf).why_not, "ferry_buf_map"));
    assert_null(dlopen("libvulkan.so.1", RTLD_NOW | RTLD_NOLOAD));
    char *data = require_window(buf);
    assert_pattern(data, 4 * KIB, 1);

    ferry_window_info info = describe_window(buf);
    assert_true(info.mapped && !info.why_not && info.size >= 3 * MIB);
    assert_int_equal(info.size % info.page_size, 0);
    assert_in_range(info.read_limit, 8, info.write_limit);

    assert_ok(ferry_buf_slice(&slice, buf, 100, 8));
    assert_ok(ferry_buf_map(slice, &again));
    assert_ptr_equal(again, data + 100);
    ferry_buf_unmap(buf);
    assert_ptr_equal(ferry_buf_data(buf), data);
    ferry_buf_unmap(slice);
    ferry_buf_unmap(slice); /* one too many */
    assert_null(ferry_buf_data(buf));

    assert_pattern(require_window(buf), 4 * KIB, 1);
    ferry_buf_unref(slice);
    ferry_buf_unref(buf);
}

GPU_TEST(repeated_short_transfers_open_a_window_by_themselves)
{
    ferry_buf *other = gpu_pattern(KIB, 1, ON_GPU), *buf = gpu_pattern(KIB, 1, ON_GPU);

    require_window(other);
    for (int round = 0; round < 20; round++) {
        assert_true(round > 1 || !ferry_buf_data(buf));
        assert_ok(ferry_buf_write(buf, 0, &round, sizeof round));
    }
    ferry_buf_unmap(buf);
    assert_int_equal(*(int *)ferry_buf_data(buf), 19);
    ferry_buf_unref(buf);
    ferry_buf_unref(other);
}

GPU_TEST(a_kernel_launched_after_a_write_sees_it)
{
    ferry_buf *buf = NULL, *wrong = NULL;
    cudaStream_t stream = new_stream();
    char bytes[200];

    assert_ok(ferry_buf_new(&buf, sizeof bytes, ON_GPU));
    assert_ok(ferry_buf_new(&wrong, sizeof(unsigned), ON_GPU));
    require_window(buf);
    for (int round = 0; round < 20000; round++) {
        memset(bytes, round, sizeof bytes);
        assert_ok(ferry_buf_write(buf, 0, bytes, sizeof bytes));
        assert_cuda(
            queue_check(pointer_of(buf), sizeof bytes, round & 255, pointer_of(wrong), stream));
        assert_cuda(cudaStreamSynchronize(stream));
    }
    assert_all(wrong, 0);
    ferry_buf_unref(buf);
    ferry_buf_unref(wrong);
}

GPU_TEST(without_vulkan_there_is_a_reason_and_transfers_work)
{
    assert_sys(setenv("VK_DRIVER_FILES", "/none", 1));
    assert_sys(setenv("VK_ICD_FILENAMES", "/none", 1));
    ferry_buf *buf = NULL;

    assert_ok(ferry_buf_new(&buf, 100, ON_GPU));
    for (int round = 0; round < 20; round++)
        assert_all(buf, 0);
    assert_non_null(strstr(describe_window(buf).why_not, "install"));
    assert_error(ferry_buf_map(buf, &(void *){0}), -ENOTSUP, "install");
    ferry_buf_unref(buf);
}

GPU_TEST(freed_buffers_leave_no_memory_and_no_descriptors)
{
    size_t memory = 0, descriptors = 0;

    for (int round = 0; round < 20; round++) {
        ferry_buf *buf = NULL;

        assert_ok(ferry_buf_new(&buf, 256 * MIB, ON_GPU));
        require_window(buf);
        ferry_buf_unref(buf);
        if (round == 0) {
            memory = free_gpu_bytes();
            descriptors = count_descriptors();
        }
    }
    assert_int_equal(count_descriptors(), descriptors);
    assert_true(free_gpu_bytes() + 128 * MIB > memory);
}
