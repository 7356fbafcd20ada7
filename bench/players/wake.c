/* How soon a blocked subscriber has a frame, and what that costs it, beside a bare futex. The mode
 * is the rate in Hz, or "irregular". The far end sends, paced by an ordinary timer. */
#include "../stats.h"
#include "with_streams.h"

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>

enum {
    SECOND = 1000000000,
    WARM_UP = 16, /* frames that start each round, which follows a silence; then a second's worth */
    IRREGULAR_HZ = 40, /* on average */
    MAX_HZ = 1000,
};

static void (*send_time)(void);      /* reads the clock at the last moment, and sends that */
static int64_t (*await_delay)(void); /* blocks, and gives the time since that reading */
static long hz;

static ferry_pub *pub;
static ferry_sub *sub;

static void send_frame(void)
{
    ferry_frame *frame;

    must(ferry_pub_loan(pub, player.size, &frame, FERRY_FOREVER));
    int64_t *sent = payload_fill(ferry_frame_data(frame), player.size);
    *sent = now_ns();
    must(ferry_pub_send(pub, frame));
}

static int64_t await_frame(void)
{
    ferry_frame *frame;

    must(ferry_sub_recv(sub, &frame, FERRY_FOREVER));
    int64_t sent = (int64_t)word_at(ferry_frame_data(frame), 0);
    int64_t delay = now_ns() - sent;

    ferry_frame_release(frame);
    return delay;
}

/* Earlier times stay, for a receiver that has fallen behind. */
static struct {
    _Atomic uint32_t count;
    int64_t sent[WARM_UP + MAX_HZ];
} * bare;

static int64_t *bare_time(uint32_t number)
{
    return &bare->sent[number % (WARM_UP + MAX_HZ)];
}

static void wake_futex(void)
{
    *bare_time(bare->count) = now_ns();
    bare->count++;
    syscall(SYS_futex, &bare->count, FUTEX_WAKE, 1);
}

static int64_t await_futex(void)
{
    static uint32_t received;

    while (bare->count == received)
        syscall(SYS_futex, &bare->count, FUTEX_WAIT, received, NULL);
    int64_t sent = *bare_time(received++);
    return now_ns() - sent;
}

static void open_ends(void)
{
    hz = in_mode("irregular") ? IRREGULAR_HZ : strtol(player.mode, NULL, 10);
    if (hz < 1 || hz > MAX_HZ)
        errx(2, "the mode is \"irregular\" or a rate of up to %d Hz", MAX_HZ);
    fork_far_end();
}

static void open_stream(void)
{
    struct address address = address_for("camera");

    send_time = send_frame;
    await_delay = await_frame;
    open_ends();
    if (player.is_far)
        pub = publisher_for(address, 1);
    else
        sub = subscriber_to(address, 0);
}

static void close_stream(void)
{
    ferry_sub_close(sub);
    ferry_pub_close(pub);
}

static void open_futex(void)
{
    send_time = wake_futex;
    await_delay = await_futex;
    bare = shared_new(sizeof *bare);
    open_ends();
}

/* Irregular gaps are from a tenth of the period to nearly twice it, the same for each contender. */
static int64_t next_gap(void)
{
    static unsigned short state[3] = {1, 2, 3};
    double periods = in_mode("irregular") ? 0.1 + 1.8 * erand48(state) : 1;

    return (int64_t)(periods * SECOND / (double)hz);
}

static void send_paced(uint64_t count)
{
    int64_t due = now_ns();

    (void)count;
    for (long i = 0; i < WARM_UP + hz; i++) {
        due += next_gap();
        struct timespec when = {.tv_sec = due / SECOND, .tv_nsec = due % SECOND};

        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &when, NULL);
        send_time();
    }
}

static void await_frames(long count)
{
    while (count--)
        await_delay();
}

static double median_delay(void)
{
    double delays[MAX_HZ];

    await_frames(WARM_UP);
    for (long i = 0; i < hz; i++)
        delays[i] = (double)await_delay();
    report_singles(delays, hz);
    return quantile(delays, hz, 0.5);
}

/* Of every thread, ferry's own included. */
static double cpu_ns(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec * SECOND + (double)used.tv_nsec;
}

static double share_of_a_core(void)
{
    await_frames(WARM_UP);
    int64_t start = now_ns();
    double before = cpu_ns();

    await_frames(hz);
    return 100 * (cpu_ns() - before) / (double)(now_ns() - start);
}

const struct play plays[] = {
    {"delay", open_stream, .sample = median_delay, .far = send_paced, .close = close_stream},
    {"core", open_stream, .sample = share_of_a_core, .far = send_paced, .close = close_stream},
    {"futex", open_futex, .sample = median_delay, .far = send_paced},
    {0},
};
