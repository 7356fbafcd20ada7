/* A client that reads all of its results, with the engine in three places: in a service on the far
 * core, on a thread of the client's on the far core, or on the client's own thread. */
#include "with_pages.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#define IN_FLIGHT 4

static struct slot {
    struct work work;
    ferry_batch batch;
    ferry_event *done;
    uint64_t sum;
} slots[IN_FLIGHT];

static ferry_pages *pages;
static ferry_server *server;
static pthread_t serving;

static uint64_t read_results(const struct work *work)
{
    const uint64_t *words = (const void *)work->out;
    uint64_t sum = 0;

    for (size_t i = 0; i < player.size / sizeof *words; i += 8)
        sum += words[i];
    return sum;
}

static void submit(struct slot *slot)
{
    must(ferry_pages_submit(pages, &slot->batch, &slot->done));
}

static void await(struct slot *slot)
{
    must(ferry_event_wait(slot->done, NULL, FERRY_FOREVER));
    ferry_event_unref(slot->done);
}

/* The engine's thread starts with the first batch, on the core that the caller then has. */
static void open_engine(const char *service, int engine_cpu)
{
    int near_cpu = sched_getcpu();

    must(ferry_pages_open(&pages, &(ferry_pages_opts){.service = service}, 10000000000));
    pin(engine_cpu);
    for (struct slot *slot = slots; slot < slots + IN_FLIGHT; slot++) {
        ferry_buf *buf;

        must(ferry_buf_new(&buf, work_size(), NULL));
        slot->work = work_in(ferry_buf_data(buf));
        slot->batch = batch_of(&slot->work, buf);
        submit(slot);
        await(slot);
        work_check(&slot->work);
        slot->sum = read_results(&slot->work);
    }
    pin(near_cpu);
}

static void open_in_process(void)
{
    open_engine(NULL, player.far_cpu);
}

static void *serve(void *unused)
{
    must(ferry_server_run(server));
    return unused;
}

static void open_served(void)
{
    char address[64];

    snprintf(address, sizeof address, "bench-pages-%d", getpid());
    fork_far_end();
    if (!player.is_far) {
        open_engine(address, sched_getcpu());
        return;
    }
    must(ferry_server_open(&server, address, NULL));
    must(ferry_server_load(server, "pages"));
    expect(pthread_create(&serving, NULL, serve, NULL), 0, "pthread_create");
}

static void close_served(void)
{
    ferry_pages_close(pages);
    if (server) {
        ferry_server_stop(server);
        pthread_join(serving, NULL);
        ferry_server_close(server);
    }
}

static void keep_in_flight(uint64_t count)
{
    for (uint64_t i = 0; i < count + IN_FLIGHT; i++) {
        struct slot *slot = &slots[i % IN_FLIGHT];

        if (i >= IN_FLIGHT) {
            await(slot);
            expect(read_results(&slot->work), slot->sum, "the sum of the results");
        }
        if (i < count)
            submit(slot);
    }
}

static void run_each(uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        struct slot *slot = &slots[i % IN_FLIGHT];

        must(ferry_pages_run(pages, &slot->batch));
        expect(read_results(&slot->work), slot->sum, "the sum of the results");
    }
}

const struct play plays[] = {
    {"served", open_served, keep_in_flight, .close = close_served},
    {"submitted", open_in_process, .near = keep_in_flight},
    {"run", open_in_process, .near = run_each},
    {0},
};
