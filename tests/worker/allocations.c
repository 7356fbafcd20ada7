/* A small call needs neither the heap nor the kernel, in the caller or in the worker. */
#include "rig.h"

#include "support/allocations.h"
#include "support/seccomp.h"

static int report_allocations(ferry_task *task)
{
    (void)task;
    return (int)count_allocations();
}

static void offer_allocations(ferry_server *server)
{
    assert_ok(ferry_server_add(server, "allocations", report_allocations, NULL));
}

static void call_every_way(const rig *r, const ferry_request *request)
{
    ferry_event *done[64];

    for (int round = 0; round < 100; round++) {
        assert_int_equal(call_on(r->queue, request), 0);
        for (size_t i = 0; i < COUNT_OF(done); i++)
            done[i] = submit_on(r->queue, request);
        for (size_t i = 0; i < COUNT_OF(done); i++)
            assert_int_equal(finish(done[i]), 0);
        assert_ok(ferry_submit(r->queue, request, NULL, PATIENCE));
    }
    assert_ok(ferry_queue_flush(r->queue, PATIENCE));
}

/* Takes the reference to `buf`, which may be NULL. */
static void assert_no_allocations_with(ferry_buf *buf)
{
    require_plain_build();
    rig r = rig_serve(&(server_plan){.address = "counted", .prepare = offer_allocations});
    uint64_t result;
    ferry_request count = *REQUEST(&r, "allocations");
    ferry_request echo = *REQUEST(&r, "echo", ARG(uint64_t, 1), INTO(result),
                                  .bufs = &(ferry_ref){.buf = buf, .len = 8, .access = READ_WRITE},
                                  .nbufs = buf != NULL);

    call_every_way(&r, &echo);
    int in_worker = call_on(r.queue, &count);
    size_t in_caller = count_allocations();
    assert_true(in_worker > 0 && in_caller > 0);
    call_every_way(&r, &echo);
    assert_int_equal(count_allocations(), in_caller);
    assert_int_equal(call_on(r.queue, &count), in_worker);
    ferry_buf_unref(buf);
    rig_close(&r);
}

TEST(a_small_call_allocates_nothing)
{
    assert_no_allocations_with(NULL);
}

TEST(a_call_with_a_buffer_allocates_nothing)
{
    assert_no_allocations_with(new_buf(4096));
}

TEST(a_call_with_a_pooled_buffer_allocates_nothing)
{
    ferry_pool *pool = pool_with(NULL);

    assert_no_allocations_with(pattern_pooled(pool, 4096, 1));
    ferry_pool_close(pool);
}

/* Several laps of the ring, or what a machine manages on which the two ends share a core. */
static void call_for_a_while(ferry_queue *queue, const ferry_request *requests, size_t count)
{
    int64_t end = ferry_now() + SECOND;

    for (int round = 0; round < 20000 && (round < 10 || ferry_now() < end); round++)
        for (size_t i = 0; i < count; i++)
            assert_int_equal(call_on(queue, &requests[i]), 0);
}

static void call_without_the_kernel(void *unused)
{
    (void)unused;
    set_limit(RLIMIT_CORE, 0);
    rig r = rig_open(spawned, &(ferry_worker_opts){.spin_ns = PATIENCE}); /* nobody sleeps */
    ferry_buf *plain = new_buf(64), *pooled = pattern_pooled(pool_with(NULL), 64, 1);
    uint64_t result;
    ferry_request requests[] = {
        *REQUEST(&r, "echo", ARG(uint64_t, 1), INTO(result)),
        *REQUEST(&r, "nop", ON(whole(plain, READ_WRITE), whole(pooled, READ_WRITE))),
    };

    ferry_queue_close(r.control); /* its thread would spin too */
    call_for_a_while(r.queue, requests, COUNT_OF(requests));
    if (!CALL(&r, "forbid_system_calls") || !forbid_system_calls())
        skip_because(NO_SECCOMP);
    call_for_a_while(r.queue, requests, COUNT_OF(requests));
    syscall(SYS_exit_group, EXIT_SUCCESS);
}

TEST(a_small_call_to_a_worker_that_is_awake_makes_no_system_call)
{
    require_plain_build();
    child_run(call_without_the_kernel, NULL);
}
