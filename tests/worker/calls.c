/* Calls and queues: arguments, results, order, time-outs and closing. */
#include "rig.h"

#include <limits.h>
#include <time.h>

WORKER_TEST(the_status_is_the_functions_own)
{
    const int statuses[] = {0, 1, -1, -ECONNRESET, -ETIMEDOUT, INT_MAX, INT_MIN};

    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        assert_int_equal(CALL(r, "status", ARG(int, statuses[i])), statuses[i]);
        assert_int_equal(finish(SUBMIT(r, "status", ARG(int, statuses[i]))), statuses[i]);
        assert_ok(TRY(r, "status", ARG(int, statuses[i])));
    }
}

static void assert_echoes(const rig *r, size_t len, size_t spare)
{
    unsigned char *args = malloc(len + 1), *result = calloc(len + spare + 1, 1);
    ferry_request request = *REQUEST(r, "echo", .args = args + 1, .args_len = len, .result = result,
                                     .result_cap = len + spare);
    ferry_reply reply;

    pattern_fill(args + 1, len, len);
    assert_ok(ferry_call(r->queue, &request, &reply, PATIENCE));
    assert_int_equal(reply.status, 0);
    assert_int_equal(reply.result_len, len);
    assert_pattern(result, len, len);
    assert_filled(result + len, spare + 1, 0);
    free(args);
    free(result);
}

WORKER_TEST(arguments_and_results_of_any_size_arrive_aligned)
{
    uint64_t seed = 1;

    for (size_t len = 0; len <= 130; len++)
        assert_echoes(r, len, len % 3);
    for (size_t len = 256; len <= MIB; len *= 2)
        for (size_t less = 0; less <= 128; less += 16)
            assert_echoes(r, len - less, 0);
    for (int i = 0; i < 200; i++)
        assert_echoes(r, random_size(&seed, 19), random_size(&seed, 19));
    assert_echoes(r, 20 * MIB + 1, 0);
}

/* Neither direction may stall the other, although nobody collects results until the end. */
WORKER_TEST(many_large_calls_can_be_in_flight)
{
    static unsigned char args[20000], results[300][sizeof args];

    for (size_t i = 0; i < COUNT_OF(results); i++) {
        pattern_fill(args, sizeof args, i);
        assert_ok(ferry_submit(
            r->queue, REQUEST(r, "echo", .args = args, .args_len = sizeof args, INTO(results[i])),
            NULL, PATIENCE));
    }
    assert_ok(ferry_queue_flush(r->queue, PATIENCE));
    for (size_t i = 0; i < COUNT_OF(results); i++)
        assert_pattern(results[i], sizeof args, i);
}

WORKER_TEST(only_the_length_that_the_function_sets_is_written)
{
    char result[32] = {0};

    assert_int_equal(CALL(r, "claim", ARG(size_t, 0), INTO(result)), sizeof result);
    assert_filled(result, sizeof result, 0);
    assert_int_equal(CALL(r, "claim", ARG(size_t, 5), INTO(result)), sizeof result);
    assert_string_equal(result, "rrrrr");
}

WORKER_TEST(a_result_over_the_capacity_fails_the_call)
{
    char results[2][32] = {0};

    assert_error(TRY(r, "claim", ARG(size_t, 33), INTO(results[0])), -EOVERFLOW, "33");
    assert_error(TRY(r, "claim", ARG(size_t, SIZE_MAX), INTO(results[0])), -EOVERFLOW, "result");
    assert_filled(results[1], sizeof results[1], 0);
    assert_int_equal(CALL(r, "tick"), 1);
}

static void assert_refused(const rig *r, const ferry_request *request, int code)
{
    ferry_event *done = NULL;

    assert_error(ferry_call(r->queue, request, NULL, PATIENCE), code, "");
    assert_error(ferry_submit(r->queue, request, &done, PATIENCE), code, "");
    assert_null(done);
}

WORKER_TEST(a_malformed_request_is_refused_and_never_runs)
{
    char byte = 0;

    assert_refused(r, &(ferry_request){0}, -EINVAL);
    assert_refused(r, REQUEST(r, "tick", .args_len = 1), -EINVAL);
    assert_refused(r, REQUEST(r, "tick", .result_cap = 1), -EINVAL);
    assert_refused(r, REQUEST(r, "tick", .nbufs = 1), -EINVAL);
    assert_refused(r, REQUEST(r, "tick", .nafter = 1), -EINVAL);
    assert_refused(r, REQUEST(r, "tick", .nsignals = 1), -EINVAL);
    assert_refused(r, REQUEST(r, "tick", AFTER(NULL)), -EINVAL);
    assert_refused(r, REQUEST(r, "tick", SIGNALS(NULL)), -EINVAL);
    assert_refused(r, REQUEST(r, "tick", .args = &byte, .args_len = SIZE_MAX), -EMSGSIZE);
    assert_refused(r, REQUEST(r, "tick", .result = &byte, .result_cap = SIZE_MAX), -EMSGSIZE);
    assert_int_equal(CALL(r, "tick"), 1);
    assert_int_equal(queue_info(r->queue).completed, 1);
}

WORKER_TEST(a_function_of_another_worker_is_refused)
{
    rig other = rig_open(r->kind, NULL);

    /* Both have found the same function first, so a bare index would pass for the other's. */
    assert_int_not_equal(find(r, "tick"), find(&other, "tick"));
    assert_refused(r, REQUEST(&other, "tick"), -EINVAL);
    assert_int_equal(ticks(r) + ticks(&other), 0);
    rig_close(&other);
}

WORKER_TEST(a_function_that_was_never_found_is_an_error)
{
    ferry_request request = {.fn = find(r, "tick") + 100000};

    assert_true(ferry_call(r->queue, &request, NULL, PATIENCE) < 0);
    assert_int_equal(CALL(r, "tick"), 1);
}

WORKER_TEST(the_request_is_the_callers_again_once_submitted)
{
    ferry_event *gate = new_event(), *after[] = {gate};
    char args[] = "original", result[sizeof args];
    ferry_request request =
        *REQUEST(r, "echo", TEXT(args), INTO(result), .after = after, .nafter = 1);
    ferry_event *done = submit_on(r->queue, &request);

    memset(args, 0, sizeof args);
    memset(after, 0, sizeof after);
    memset(&request, 0, sizeof request);
    assert_ok(ferry_event_signal(gate, 0));
    assert_int_equal(finish(done), 0);
    assert_string_equal(result, "original");
    ferry_event_unref(gate);
}

WORKER_TEST(a_queue_runs_its_calls_in_order)
{
    static ferry_event *done[3 * FERRY_MAX_IN_FLIGHT];
    ferry_request tick = *REQUEST(r, "tick");

    for (size_t i = 0; i < COUNT_OF(done); i++)
        done[i] = submit_on(r->queue, &tick);
    assert_int_equal(call_on(r->queue, &tick), COUNT_OF(done) + 1);
    for (size_t i = COUNT_OF(done); i > 0; i--)
        assert_int_equal(finish(done[i - 1]), i);
}

WORKER_TEST(each_queue_has_a_thread_of_its_own)
{
    ferry_queue *other = new_queue(r);
    int thread = CALL(r, "thread");
    ferry_event *held = hold(r), *behind = SUBMIT(r, "thread");

    assert_int_not_equal(call_on(other, REQUEST(r, "thread")), thread);
    ferry_queue_close(other);
    assert_pending(behind);
    release(r, held);
    assert_int_equal(finish(behind), thread);
}

WORKER_TEST(a_function_knows_its_workers_index_and_clock)
{
    int64_t stamp, before = ferry_now();

    assert_int_equal(CALL(r, "stamp", ARG(int, 0), INTO(stamp)), 0);
    assert_in_range(stamp, before, ferry_now());
    assert_int_equal(CALL(r, "worker_index"), 0);
    rig_reopen(r, &(ferry_worker_opts){.index = 70000});
    assert_int_equal(CALL(r, "worker_index"), 70000);
}

WORKER_TEST(a_call_that_timed_out_runs_but_writes_nothing)
{
    char memory[64] = {0}, result[8] = {0};
    ferry_buf *wrapped = wrap(memory, sizeof memory), *shared = new_buf(64);
    ferry_reply reply = {.status = 99};
    ferry_request request = *REQUEST(r, "hold", TEXT("late"), INTO(result),
                                     ON(whole(wrapped, READ_WRITE), whole(shared, READ_WRITE)));
    int64_t start = ferry_now();

    assert_error(ferry_call(r->queue, &request, &reply, BRIEFLY), -EINPROGRESS, "");
    assert_true(ferry_now() - start >= BRIEFLY);
    let_pass(r);
    assert_int_equal(CALL(r, "status", ARG(int, 3)), 3);
    assert_filled(ferry_buf_data(shared), 64, 1);
    assert_filled(memory, sizeof memory, 0);
    assert_filled(result, sizeof result, 0);
    assert_int_equal(reply.status, 99);
    ferry_buf_unref(wrapped);
    ferry_buf_unref(shared);
}

WORKER_TEST(a_time_out_that_races_the_reply_writes_all_or_nothing)
{
    static uint64_t results[2000];
    static int errors[COUNT_OF(results)];
    uint64_t seed = 2, value = 0;
    ferry_request echo = *REQUEST(r, "echo", .args = &value, .args_len = 8, .result_cap = 8);

    for (size_t i = 0; i < COUNT_OF(results); i++) {
        value = i + 1;
        echo.result = &results[i];
        errors[i] = ferry_call(r->queue, &echo, NULL, (int64_t)random_size(&seed, 17));
        assert_true(errors[i] == 0 || errors[i] == -EINPROGRESS || errors[i] == -ETIMEDOUT);
    }
    assert_ok(ferry_queue_flush(r->queue, PATIENCE));
    for (size_t i = 0; i < COUNT_OF(results); i++)
        assert_int_equal(results[i], errors[i] ? 0 : i + 1);
}

WORKER_TEST(a_result_is_not_written_after_the_last_reference_goes)
{
    char dropped[8] = {0}, still_held[8] = {0};
    ferry_event *held = hold(r);

    ferry_event_unref(SUBMIT(r, "echo", TEXT("late"), INTO(dropped)));
    ferry_event *done = SUBMIT(r, "echo", TEXT("late"), INTO(still_held));
    assert_ptr_equal(ferry_event_ref(done), done);
    ferry_event_unref(done);
    ferry_event_unref(SUBMIT(r, "tick"));
    release(r, held);

    assert_int_equal(CALL(r, "tick"), 2);
    assert_int_equal(finish(done), 0);
    assert_string_equal(still_held, "late");
    assert_filled(dropped, sizeof dropped, 0);
}

WORKER_TEST(a_full_queue_refuses_until_there_is_room)
{
    ferry_event *held = hold(r), *refused = NULL;
    ferry_request tick = *REQUEST(r, "tick");

    for (int i = 1; i < FERRY_MAX_IN_FLIGHT; i++)
        assert_ok(ferry_submit(r->queue, &tick, NULL, PATIENCE));
    assert_int_equal(queue_info(r->queue).pending, FERRY_MAX_IN_FLIGHT);
    assert_error(ferry_submit(r->queue, &tick, &refused, 0), -ETIMEDOUT, "");
    assert_error(ferry_call(r->queue, &tick, NULL, BRIEFLY), -ETIMEDOUT, "");
    assert_null(refused);

    let_pass(r);
    assert_int_equal(call_on(r->queue, &tick), FERRY_MAX_IN_FLIGHT);
    assert_int_equal(finish(held), 0);
}

WORKER_TEST(flushing_waits_for_every_call_failed_or_not)
{
    assert_ok(ferry_queue_flush(r->queue, 0));
    ferry_event *held = hold(r), *failing = SUBMIT(r, "claim", ARG(size_t, 1));
    ferry_event *last = SUBMIT(r, "tick");

    assert_error(ferry_queue_flush(r->queue, BRIEFLY), -ETIMEDOUT, "");
    assert_int_equal(queue_info(r->queue).pending, 3);
    assert_int_equal(queue_info(r->queue).completed, 0);
    release(r, held);
    assert_ok(ferry_queue_flush(r->queue, PATIENCE));
    assert_ok(ferry_event_wait(last, NULL, 0));
    assert_int_equal(queue_info(r->queue).pending, 0);
    assert_int_equal(queue_info(r->queue).completed, 3);
    assert_fails(failing, -EOVERFLOW, "");
    ferry_event_unref(last);
}

WORKER_TEST(closing_a_queue_finishes_its_calls)
{
    ferry_queue *queue = new_queue(r);
    char result[8] = {0};
    ferry_event *slow = submit_on(queue, REQUEST(r, "nap", ARG(int, 30)));

    assert_ok(ferry_submit(queue, REQUEST(r, "echo", TEXT("done"), INTO(result)), NULL, PATIENCE));
    ferry_queue_close(queue);
    assert_string_equal(result, "done");
    assert_int_equal(finish(slow), 1);
}

WORKER_TEST(closing_a_queue_cancels_what_outlasts_the_grace_period)
{
    rig_reopen(r, &(ferry_worker_opts){.grace_ns = 50 * MILLISECOND});
    ferry_event *never = new_event(), *running = SUBMIT(r, "linger"), *sent = SUBMIT(r, "tick");
    ferry_event *unsent = SUBMIT(r, "tick", AFTER(never));

    await_arrival(r);
    int64_t start = ferry_now();
    ferry_queue_close(r->queue);
    assert_true(ferry_now() - start >= 50 * MILLISECOND);
    assert_fails(running, -ECANCELED, "closed");
    assert_fails(sent, -ECANCELED, "closed");
    assert_fails(unsent, -ECANCELED, "closed");

    r->queue = new_queue(r);
    assert_eventually(CALL(r, "cancels") == 1);
    assert_ok(ferry_event_signal(never, 0));
    sleep_for(BRIEFLY);
    assert_int_equal(ticks(r), 0);
    ferry_event_unref(never);
}

WORKER_TEST(closing_a_worker_finishes_calls_and_leaves_its_queues_to_close)
{
    ferry_request nop = *REQUEST(r, "nop");
    ferry_event *slow = SUBMIT(r, "nap", ARG(int, 30));

    ferry_worker_close(r->worker);
    r->worker = NULL;
    assert_ok(ferry_event_wait(slow, NULL, 0));
    assert_int_equal(finish(slow), 1);
    assert_refused(r, &nop, -EPIPE);
}

static void ignore(int signal)
{
    (void)signal;
}

WORKER_TEST(signals_do_not_end_a_wait)
{
    struct itimerspec often = {.it_value.tv_nsec = MILLISECOND, .it_interval.tv_nsec = MILLISECOND};
    struct sigevent by_signal = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    timer_t timer;

    assert_sys(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL));
    assert_sys(timer_create(CLOCK_MONOTONIC, &by_signal, &timer));
    assert_sys(timer_settime(timer, 0, &often, NULL));
    assert_int_equal(CALL(r, "nap", ARG(int, 20)), 1);
    assert_int_equal(finish(SUBMIT(r, "nap", ARG(int, 20))), 2);
    assert_sys(timer_delete(timer));
}

TEST(closing_null_does_nothing)
{
    holdings before = holdings_now();

    ferry_queue_close(NULL);
    ferry_worker_close(NULL);
    ferry_event_unref(NULL);
    ferry_server_close(NULL);
    assert_no_leaks_since(before);
}
