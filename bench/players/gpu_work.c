/* Ways to have a GPU do something, and to reach what another process keeps on it. */
#include "with_gpu.h"

#include <stdatomic.h>

/* A running kernel would take turns with the other contenders, so each round has its own. */
enum {
    WARM_UP = 500,
    TRIPS = 2000
};

static cudaStream_t stream;
static struct callee callee;
static ferry_buf *buf, *echo;

static void open_gpu(void)
{
    stream = gpu_open();
    must(ferry_buf_new(&buf, 8, ON_GPU));
    must(ferry_buf_new(&echo, 8, NULL));
}

static void launch_here(uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        launch_empty(stream);
        must_cuda(cudaStreamSynchronize(stream));
    }
}

static void open_worker(void)
{
    open_gpu();
    callee = callee_open("echo");
    must(ferry_worker_load(callee.worker, GPU_MODULE_PATH));
    must(ferry_worker_find(callee.worker, "launch", &callee.fn));
}

static void launch_in_worker(uint64_t count)
{
    ferry_ref ref = {.buf = buf, .len = 8, .access = FERRY_READ};
    ferry_request request = {.fn = callee.fn, .bufs = &ref, .nbufs = 1};

    for (uint64_t i = 0; i < count; i++)
        must(ferry_call(callee.queue, &request, NULL, FERRY_FOREVER));
}

static void close_worker(void)
{
    callee_close(&callee);
}

static double time_trips(void (*trip)(void *arg, uint64_t word), void *arg)
{
    int64_t start = 0;

    for (uint64_t word = 1; word <= WARM_UP + TRIPS; word++) {
        trip(arg, word);
        start = word == WARM_UP ? now_ns() : start;
    }
    return (double)(now_ns() - start) / TRIPS;
}

static void ask(void *resident, uint64_t word)
{
    uint64_t answer;

    must(ferry_resident_call(resident, &word, sizeof word, &answer, sizeof answer, FERRY_FOREVER));
    expect(answer, word, "the answer");
}

static double ask_resident(void)
{
    ferry_resident *resident;

    must(ferry_resident_open(&resident, NULL));
    launch_resident(ferry_resident_mailbox(resident), stream);
    double cost = time_trips(ask, resident);
    must(ferry_resident_close(resident, FERRY_FOREVER));
    return cost;
}

static void write_and_await(void *echoed, uint64_t word)
{
    must(ferry_buf_write(buf, 0, &word, sizeof word));
    while (atomic_load((_Atomic uint64_t *)echoed) != word)
        ;
}

static double write_to_watcher(void)
{
    for (int i = 0; i < WARM_UP; i++) /* which opens the window before the kernel's time starts */
        must(ferry_buf_write(buf, 0, &(uint64_t){0}, 8));
    launch_watcher(pointer_of(buf), pointer_of(echo), WARM_UP + TRIPS, stream);
    double cost = time_trips(write_and_await, ferry_buf_data(echo));
    must_cuda(cudaStreamSynchronize(stream));
    return cost;
}

static void require_room(void)
{
    size_t left, total;

    require_gpu();
    must_cuda(cudaMemGetInfo(&left, &total));
    if (left < player.size + player.size / 10)
        exit(EXIT_ABSENT);
}

static int64_t *start_up_ns; /* shared with the children */

static void open_weights(void)
{
    ferry_buf_opts opts = {.device = "cuda:0", .read_only = true};

    run_in_child(require_room);
    must(ferry_buf_new(&echo, sizeof *start_up_ns, NULL));
    start_up_ns = ferry_buf_data(echo);
    ends_open();
    if (player.is_far)
        must(ferry_buf_new(&buf, in_mode("") ? player.size : 1, &opts));
}

static void serve_weights(uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        ferry_chan *chan = ends_connect();

        must(ferry_chan_send_bufs(chan, NULL, 0, &buf, 1, 0, FERRY_FOREVER));
        ferry_chan_close(chan);
    }
}

static void start_up(void)
{
    ferry_chan *chan = ends_connect();
    ferry_msg msg;

    must(ferry_chan_recv(chan, &msg, FERRY_FOREVER));
    int64_t start = now_ns();
    must_cuda(cudaSetDevice(0));
    if (in_mode(""))
        pointer_of(msg.bufs[0]);
    *start_up_ns = now_ns() - start;
}

static double start_a_process(void)
{
    run_in_child(start_up);
    return (double)*start_up_ns;
}

const struct play plays[] = {
    {"launch", open_gpu, .near = launch_here},
    {"call", open_worker, launch_in_worker, .close = close_worker},
    {"resident", open_gpu, .sample = ask_resident},
    {"seen", open_gpu, .sample = write_to_watcher},
    {"attach", open_weights, .sample = start_a_process, .far = serve_weights, .close = ends_close},
    {0},
};
