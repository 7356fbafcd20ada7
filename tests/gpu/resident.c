/* A running kernel as a peer. */
#include "gpu.h"

static ferry_resident *resident_start(const ferry_resident_opts *opts, cudaStream_t stream)
{
    ferry_resident *resident = NULL;

    assert_ok(ferry_resident_open(&resident, opts));
    assert_cuda(queue_resident(ferry_resident_mailbox(resident), stream));
    return resident;
}

static int ask(ferry_resident *resident, errand job, int64_t timeout_ns)
{
    errand answer = {0};
    int err = ferry_resident_call(resident, &job, sizeof job, &answer, sizeof answer, timeout_ns);

    job.number *= 2;
    if (!err)
        assert_memory_equal(&answer, &job, sizeof job);
    return err;
}

static void converse(void)
{
    ferry_buf *from = gpu_pattern(8, 1, ON_GPU), *to = gpu_pattern(8, 1, NULL);
    errand job = {.from = pointer_of(from), .to = pointer_of(to)};
    cudaStream_t stream = new_stream();
    ferry_resident *resident = resident_start(NULL, stream);

    for (uint64_t random = 1, round = 0; round < 20000; round++) {
        job.number = random_next(&random);
        assert_ok(ferry_buf_write(from, 0, &job.number, 8));
        assert_ok(ask(resident, job, PATIENCE));
        assert_memory_equal(ferry_buf_data(to), &job.number, 8);
    }
    assert_error(ferry_resident_call(resident, &job, FERRY_RESIDENT_BYTES + 1, NULL, 0, 0),
                 -EMSGSIZE, "buffer");
    assert_ok(ferry_resident_close(resident, PATIENCE));
    assert_cuda(cudaStreamSynchronize(stream));
    ferry_buf_unref(from);
    ferry_buf_unref(to);
}

GPU_TEST(a_kernel_answers_and_then_leaves_when_told)
{
    converse();
}

GPU_TEST(a_kernel_answers_without_a_window_too)
{
    assert_sys(setenv("FERRY_WINDOW", "off", 1));
    converse();
}

GPU_TEST(an_idle_kernel_leaves_by_itself)
{
    cudaStream_t stream = new_stream();
    ferry_resident *resident = resident_start(&(ferry_resident_opts){.idle_ns = BRIEFLY}, stream);

    assert_cuda(cudaStreamSynchronize(stream));
    assert_error(ask(resident, (errand){0}, PATIENCE), -EPIPE, "idle");
    assert_ok(ferry_resident_close(resident, 0));
}

GPU_TEST(a_late_answer_is_not_taken_for_the_next)
{
    cudaStream_t stream = new_stream();
    ferry_resident *resident = resident_start(NULL, stream);
    errand slow = {.number = 1, .delay_ns = SECOND};

    assert_error(ask(resident, slow, 0), -EINPROGRESS, "in time");
    assert_error(ask(resident, slow, 0), -ETIMEDOUT, "busy");
    assert_ok(ask(resident, (errand){.number = 2}, PATIENCE));

    assert_error(ask(resident, slow, 0), -EINPROGRESS, "in time");
    assert_error(ferry_resident_close(resident, 0), -ETIMEDOUT, "busy");
    assert_cuda(cudaStreamSynchronize(stream));
    _exit(EXIT_SUCCESS); /* the mailbox is kept on purpose */
}
