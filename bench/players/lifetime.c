/* How long a worker takes to start, and its death to be noticed. */
#include "with_ferry.h"

#include <errno.h>
#include <signal.h>

enum {
    PENDING = 100
};

static double spawn_and_call(void)
{
    int64_t start = now_ns();
    struct callee callee = callee_open("echo");

    callee_greet(&callee);
    int64_t elapsed = now_ns() - start;
    callee_close(&callee);
    return (double)elapsed;
}

/* Returns once the first call is running and the others wait behind it. */
static void submit_hanging_calls(const struct callee *callee, ferry_event *calls[PENDING])
{
    ferry_event *started;

    must(ferry_event_new(&started));
    for (int i = 0; i < PENDING; i++) {
        ferry_request request = {.fn = callee->fn, .signals = &started, .nsignals = i == 0};
        must(ferry_submit(callee->queue, &request, &calls[i], FERRY_FOREVER));
    }
    must(ferry_event_wait(started, NULL, FERRY_FOREVER));
    ferry_event_unref(started);
}

static double kill_and_wait(void)
{
    struct callee callee = callee_open("hang");
    ferry_event *calls[PENDING];
    pid_t pid = callee_pid(&callee);

    submit_hanging_calls(&callee, calls);
    int64_t start = now_ns();
    if (kill(pid, SIGKILL) != 0)
        err(1, "kill");
    for (int i = 0; i < PENDING; i++)
        expect(-ferry_event_wait(calls[i], NULL, FERRY_FOREVER), ECONNRESET, "a call's errno");
    int64_t elapsed = now_ns() - start;

    for (int i = 0; i < PENDING; i++)
        ferry_event_unref(calls[i]);
    callee_close(&callee);
    return (double)elapsed;
}

const struct play plays[] = {
    {"spawn", .sample = spawn_and_call},
    {"kill", .sample = kill_and_wait},
    {0},
};
