#include "with_ferry.h"

#include <stdio.h>
#include <unistd.h>

static char address[32];
static ferry_listener *listener;

void ends_open(void)
{
    player.version = ferry_version();
    snprintf(address, sizeof address, "bench-%d", getpid());
    fork_far_end();
    if (player.is_far)
        must(ferry_listen(&listener, address, NULL));
}

ferry_chan *ends_connect(void)
{
    ferry_chan *chan;

    if (player.is_far)
        must(ferry_accept(listener, &chan, FERRY_FOREVER));
    else
        must(ferry_connect(&chan, address, NULL, FERRY_FOREVER));
    return chan;
}

void ends_close(void)
{
    ferry_listener_close(listener);
}

struct callee callee_open(const char *function)
{
    struct callee callee;
    char cpu[16];

    player.version = ferry_version();
    snprintf(cpu, sizeof cpu, "%d", player.far_cpu);
    must(ferry_worker_spawn(&callee.worker, &(ferry_worker_opts){.cpus = cpu}));
    must(ferry_worker_load(callee.worker, MODULE_PATH));
    must(ferry_worker_find(callee.worker, function, &callee.fn));
    must(ferry_queue_open(&callee.queue, callee.worker));
    return callee;
}

pid_t callee_pid(const struct callee *callee)
{
    ferry_worker_info info;

    ferry_worker_describe(callee->worker, &info);
    if (info.pid <= 0)
        errx(1, "the worker has no pid");
    return info.pid;
}

void callee_close(struct callee *callee)
{
    ferry_queue_close(callee->queue);
    ferry_worker_close(callee->worker);
}

ferry_request echo_request(const struct callee *callee, const uint64_t *word, uint64_t *answer)
{
    return (ferry_request){
        .fn = callee->fn,
        .args = word,
        .args_len = sizeof *word,
        .result = answer,
        .result_cap = sizeof *answer,
    };
}

void callee_greet(const struct callee *callee)
{
    uint64_t word = (uint64_t)now_ns(), answer = 0;
    ferry_request request = echo_request(callee, &word, &answer);

    must(ferry_call(callee->queue, &request, NULL, FERRY_FOREVER));
    expect(answer, word, "the answer");
}
