/* The GPU calls where no GPU can be used, whether the build, the driver or the device is missing.
 */
#include "support/buffers.h"

static void hide_gpus(void)
{
    assert_sys(setenv("CUDA_VISIBLE_DEVICES", "", 1));
}

static void note_reason(const ferry_fact *fact, void *reason)
{
    if (strcmp(fact->name, "cuda") == 0 && !fact->available)
        snprintf(reason, KIB, "%s", fact->detail);
}

TEST(every_way_to_a_gpu_gives_the_reason_that_info_does)
{
    ferry_buf_opts on_gpu = {.device = "cuda:0"};
    ferry_buf *host = pattern_buf(KIB, 1, NULL), *buf;
    char why[KIB] = "";

    hide_gpus();
    ferry_info(note_reason, why);
    assert_true(*why);
    assert_error(ferry_buf_new(&buf, 1, &on_gpu), -ENODEV, why);
    assert_error(ferry_buf_wrap(&buf, why, 1, &on_gpu), -ENODEV, why);
    assert_error(ferry_pool_open(&(ferry_pool *){0}, &(ferry_pool_opts){.device = "cuda:0"}),
                 -ENODEV, why);
    assert_error(ferry_cuda_pointer(host, &(void *){0}), -ENODEV, why);
    assert_error(ferry_cuda_hold(host, FERRY_READ, NULL), -ENODEV, why);
    assert_error(ferry_resident_open(&(ferry_resident *){0}, NULL), -ENODEV, why);
    ferry_buf_unref(host);
}

TEST(a_host_buffer_is_always_mapped_and_never_waited_for)
{
    ferry_buf *host = pattern_buf(KIB, 1, NULL);
    ferry_window_info window;
    void *data = NULL;

    assert_ok(ferry_buf_map(host, &data));
    ferry_buf_unmap(host);
    assert_ptr_equal(data, ferry_buf_data(host));
    ferry_buf_describe_window(host, &window);
    assert_true(window.mapped && !window.write_combined && !window.why_not);
    assert_ok(ferry_buf_wait(host));
    assert_error(ferry_cuda_copy(host, 0, host, 512, 8, NULL), -EINVAL, "ferry_buf_copy");
    assert_error(ferry_cuda_hold(host, 0, NULL), -EINVAL, "access");
    ferry_buf_unref(host);
}
