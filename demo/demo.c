/* The program behind `./dev run`: a worker counts a file in shared memory, is timed, crashes and is
 * replaced; then frames go from a camera through a worker to a viewer. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include <ferry/ferry.h>

#include "input.h"
#include "pipeline.h"
#include "show.h"
#include "tally.h"
#include "text.h"
#include "units.h"

#define MEASURE_NS 150000000 /* for each figure */
#define MAX_SAMPLES 200000
#define BATCH 64

struct demo {
    ferry_ref file;
    char expected[TALLY_MAX];
    ferry_worker *worker;
    ferry_queue *queue;
    ferry_fn count, echo, crash;
};

typedef void step_fn(struct demo *demo);

static void start_worker(struct demo *demo, const char *name)
{
    int64_t start = ferry_now();
    ferry_worker_info info;

    must(ferry_worker_spawn(&demo->worker, NULL));
    must(ferry_worker_load(demo->worker, "example"));
    must(ferry_worker_find(demo->worker, "count", &demo->count));
    must(ferry_worker_find(demo->worker, "echo", &demo->echo));
    must(ferry_worker_find(demo->worker, "crash", &demo->crash));
    must(ferry_queue_open(&demo->queue, demo->worker));
    int64_t took = ferry_now() - start;

    ferry_worker_describe(demo->worker, &info);
    label(name);
    printf("process %d, ready in %s\n", info.pid, as_time(took).text);
}

static void stop_worker(struct demo *demo)
{
    ferry_queue_close(demo->queue);
    ferry_worker_close(demo->worker);
}

static void count_here(struct demo *demo)
{
    tally(ferry_buf_data(demo->file.buf), demo->file.len, demo->expected, sizeof demo->expected);
}

static void ask_for_count(struct demo *demo, char answer[TALLY_MAX])
{
    ferry_request request = {.fn = demo->count,
                             .bufs = &demo->file,
                             .nbufs = 1,
                             .result = answer,
                             .result_cap = TALLY_MAX - 1};
    ferry_reply reply;

    must(ferry_call(demo->queue, &request, &reply, FERRY_FOREVER));
    if (reply.status != 0)
        exit(fail("count failed with status %d", reply.status));
    answer[reply.result_len] = '\0';
}

static void count_in_worker(struct demo *demo)
{
    char answer[TALLY_MAX];

    ask_for_count(demo, answer);
}

static void check_count(struct demo *demo)
{
    char answer[TALLY_MAX];

    ask_for_count(demo, answer);
    label("its count");
    fputs(answer, stdout);
    if (strcmp(answer, demo->expected))
        exit(fail("that is wrong: this process counts %s", demo->expected));
    label("this process's count");
    puts("the same");
}

static ferry_request echo_request(const struct demo *demo, size_t nbufs)
{
    static uint64_t sent, echoed;

    return (ferry_request){.fn = demo->echo,
                           .bufs = &demo->file,
                           .nbufs = nbufs,
                           .args = &sent,
                           .args_len = sizeof sent,
                           .result = &echoed,
                           .result_cap = sizeof echoed};
}

static void echo_alone(struct demo *demo)
{
    ferry_request request = echo_request(demo, 0);

    must(ferry_call(demo->queue, &request, NULL, FERRY_FOREVER));
}

static void echo_with_file(struct demo *demo)
{
    ferry_request request = echo_request(demo, 1);

    must(ferry_call(demo->queue, &request, NULL, FERRY_FOREVER));
}

static void echo_batch(struct demo *demo)
{
    ferry_request request = echo_request(demo, 0);

    for (int i = 0; i < BATCH; i++)
        must(ferry_submit(demo->queue, &request, NULL, FERRY_FOREVER));
    must(ferry_queue_flush(demo->queue, FERRY_FOREVER));
}

static struct timing measure(struct demo *demo, step_fn *step)
{
    static int64_t samples[MAX_SAMPLES];
    int64_t start = ferry_now(), before = start;
    size_t count = 0;

    do {
        step(demo);
        int64_t after = ferry_now();
        samples[count++] = after - before;
        before = after;
    } while (count < MAX_SAMPLES && before - start < MEASURE_NS);

    return timing_of(samples, count);
}

static double per_second(struct demo *demo, step_fn *step, size_t amount)
{
    return 1e9 * amount / measure(demo, step).median;
}

static void show_throughput(struct demo *demo)
{
    label("calls");
    printf("%s a second, %d at a time\n", as_count(per_second(demo, echo_batch, BATCH)).text,
           BATCH);
    if (demo->file.len == 0)
        return;

    double there = per_second(demo, count_in_worker, demo->file.len);
    double here = per_second(demo, count_here, demo->file.len);
    ferry_queue_info info;

    ferry_queue_describe(demo->queue, &info);
    label("counting the file");
    printf("%s/s in the worker, %s/s in this process\n", as_size(there).text, as_size(here).text);
    label("copies between the two");
    printf("%llu, in %s calls\n", (unsigned long long)info.bufs_copied,
           as_count(info.completed).text);
}

static void crash_worker(struct demo *demo)
{
    ferry_request request = {.fn = demo->crash, .bufs = &demo->file, .nbufs = 1};
    int64_t start = ferry_now();
    int err = ferry_call(demo->queue, &request, NULL, FERRY_FOREVER);
    int64_t took = ferry_now() - start;

    if (err != -ECONNRESET)
        exit(fail("a call that crashes should end with -ECONNRESET, not %d", err));
    label("the call");
    printf("ends with -ECONNRESET after %s\n", as_time(took).text);
    label("the reason");
    puts(ferry_error());
    stop_worker(demo);
}

static const char *default_file(void)
{
    static const char text[] = "/usr/share/common-licenses/GPL-3";

    return access(text, R_OK) == 0 ? text : "/bin/sh";
}

int main(int argc, char **argv)
{
    const char *path = argc > 1 ? argv[1] : default_file();
    struct demo demo = {.file.access = FERRY_READ};

    if (argc > 2 || (path[0] == '-' && path[1])) {
        fputs("Usage: ./dev run [FILE]\nA FILE of - is standard input.\n", stderr);
        return 2;
    }
    if (input_read(&demo.file.buf, path) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    demo.file.len = ferry_buf_size(demo.file.buf);
    tally_init();
    count_here(&demo);

    puts("A worker counts a file in shared memory");
    label("the file");
    text_put_string(stdout, strcmp(path, "-") ? path : "standard input");
    printf(", %s\n", as_size(demo.file.len).text);
    start_worker(&demo, "the worker");
    check_count(&demo);

    puts("\nLatency of a call, there and back");
    show_timing("8 bytes each way", measure(&demo, echo_alone));
    show_timing("with the file attached", measure(&demo, echo_with_file));

    puts("\nThroughput");
    show_throughput(&demo);

    puts("\nThe worker crashes, and this process carries on with the same buffer");
    crash_worker(&demo);
    start_worker(&demo, "a new worker");
    check_count(&demo);

    stop_worker(&demo);
    ferry_buf_unref(demo.file.buf);

    puts("\nA camera streams to a viewer, and a worker inverts each frame on the way");
    show_pipeline();
    return fflush(stdout) == 0 ? EXIT_SUCCESS : cannot_write_stdout();
}
