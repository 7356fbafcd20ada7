/* Calls to a spawned worker, with 8 bytes each way. */
#include "with_ferry.h"

enum {
    IN_FLIGHT = 64,
    MARK = 0x5a,
};

static struct callee callee;
static ferry_request request;
static ferry_ref ref;
static ferry_pool *pool;
static uint64_t seq, answer;

static void open_plain(void)
{
    callee = callee_open("echo");
    request = echo_request(&callee, &seq, &answer);
}

static void open_with_ref(void)
{
    open_plain();
    ref = (ferry_ref){.len = player.size, .access = FERRY_READ | FERRY_WRITE};
    request.bufs = &ref;
    request.nbufs = 1;
}

/* Gives the function a byte to find. Storing it again would move its cache line between the cores,
 * which is the cost of the user's work, not of the call. */
static void mark_buffer(void)
{
    unsigned char *last = (unsigned char *)ferry_buf_data(ref.buf) + ref.len - 1;

    if (*last != MARK)
        *last = MARK;
}

static void open_buffer(void)
{
    open_with_ref();
    must(ferry_buf_new(&ref.buf, player.size, NULL));
    mark_buffer();
}

static void open_pool(void)
{
    open_with_ref();
    must(ferry_pool_open(&pool, NULL));
}

static void close_all(void)
{
    callee_close(&callee);
    ferry_buf_unref(ref.buf);
    ferry_pool_close(pool);
}

static void call(uint64_t count)
{
    uint64_t added = request.nbufs ? ref.len + MARK : 0;
    ferry_reply reply;

    while (count--) {
        seq++;
        must(ferry_call(callee.queue, &request, &reply, FERRY_FOREVER));
        expect(answer, seq + added, "the answer");
    }
}

static void call_pooled(uint64_t count)
{
    while (count--) {
        must(ferry_pool_get(pool, player.size, &ref.buf));
        mark_buffer();
        call(1);
        ferry_buf_unref(ref.buf);
    }
    ref.buf = NULL;
}

/* Each step finishes the call from IN_FLIGHT steps ago and starts one in its place. */
static void call_many(uint64_t count)
{
    struct flight {
        ferry_event *done;
        uint64_t seq, answer;
    } flights[IN_FLIGHT] = {{0}};

    for (uint64_t step = 0; step < count + IN_FLIGHT; step++) {
        struct flight *flight = &flights[step % IN_FLIGHT];

        if (step >= IN_FLIGHT) {
            must(ferry_event_wait(flight->done, NULL, FERRY_FOREVER));
            expect(flight->answer, flight->seq, "the answer");
            ferry_event_unref(flight->done);
        }
        if (step < count) {
            flight->seq = ++seq;
            request.result = &flight->answer;
            must(ferry_submit(callee.queue, &request, &flight->done, FERRY_FOREVER));
        }
    }
    request.result = &answer;
}

const struct play plays[] = {
    {"round-trip", open_plain, .near = call, .close = close_all, .round_trips = true},
    {"buffer", open_buffer, .near = call, .close = close_all, .round_trips = true},
    {"pooled", open_pool, .near = call_pooled, .close = close_all, .round_trips = true},
    {"in-flight", open_plain, .near = call_many, .close = close_all},
    {0},
};
