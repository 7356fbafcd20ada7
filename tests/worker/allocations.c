/* A small call allocates nothing, in the caller or in the worker. */
#include "rig.h"

#include "support/allocations.h"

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
