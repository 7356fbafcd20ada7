/* What each further polling subscriber adds to a loan and a send. A round times a stream with one
 * subscriber and a stream with one on every other core, and gives the slope between the two. */
#include "../machine.h"
#include "../stats.h"
#include "with_streams.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    WARM_UP = 1000,
    FLAT_OUT_FRAMES = 20000,
    PACED_FRAMES = 500,
    GAP_NS = 10000, /* long enough for every subscriber to be polling again */
};

static struct stream {
    struct address address;
    unsigned subscribers;
    ferry_pub *pub;
} streams[2];

/* Written before the barrier, and read after it. */
static struct {
    pthread_barrier_t barrier;
    size_t stream;
    uint64_t frames; /* 0: leave */
} * turn;

static void meet(void)
{
    pthread_barrier_wait(&turn->barrier);
}

static _Noreturn void subscribe(unsigned rank, int cpu)
{
    ferry_sub *subs[2] = {NULL};

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(STDIN_FILENO);
    pin(cpu);
    for (size_t i = 0; i < 2; i++)
        if (rank < streams[i].subscribers)
            subs[i] = subscriber_to(streams[i].address, 0);
    for (meet(); turn->frames; meet()) {
        ferry_sub *sub = subs[turn->stream];

        for (uint64_t left = sub ? WARM_UP + turn->frames : 0; left > 0; left--)
            recv_word(sub, player.size, left, 0);
        meet();
    }
    for (size_t i = 0; i < 2; i++)
        ferry_sub_close(subs[i]);
    exit(0);
}

static void open_streams(void)
{
    static char range[32];
    struct cores cores = cores_allowed(getppid()); /* this process is pinned already */
    unsigned many = cores.count - 1;
    pthread_barrierattr_t shared;

    if (many < 2)
        errx(1, "a slope needs three cores");
    streams[0] = (struct stream){address_for("one"), .subscribers = 1};
    streams[1] = (struct stream){address_for("many"), .subscribers = many};
    turn = shared_new(sizeof *turn);
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&turn->barrier, &shared, cores.count);

    for (unsigned rank = 0; rank < many; rank++) {
        pid_t child = fork();

        if (child < 0)
            err(1, "fork");
        if (child == 0)
            subscribe(rank, cores.cpus[rank + 1]);
    }
    for (size_t i = 0; i < 2; i++)
        streams[i].pub = publisher_for(streams[i].address, streams[i].subscribers);
    snprintf(range, sizeof range, "1 to %u", many);
    player.version = range;
}

static void close_streams(void)
{
    turn->frames = 0;
    meet();
    while (wait(NULL) > 0)
        continue;
    for (size_t i = 0; i < 2; i++)
        ferry_pub_close(streams[i].pub);
}

/* Frames are numbered down to 1. */
static double time_flat_out(ferry_pub *pub)
{
    int64_t start = now_ns();

    for (uint64_t left = FLAT_OUT_FRAMES; left > 0; left--)
        send_word(pub, player.size, left);
    return (double)(now_ns() - start) / FLAT_OUT_FRAMES;
}

/* The clock reads cancel in the slope. A mean would count interrupts, and a median would miss work
 * that is done once in several frames, so this is the mean without the slowest hundredth. */
static double time_paced(ferry_pub *pub)
{
    double costs[PACED_FRAMES], sum = 0;
    size_t counted = 0;

    for (uint64_t left = PACED_FRAMES; left > 0; left--) {
        int64_t due = now_ns() + GAP_NS, start;

        while ((start = now_ns()) < due)
            continue;
        send_word(pub, player.size, left);
        costs[left - 1] = (double)(now_ns() - start);
    }
    for (double cut = quantile(costs, PACED_FRAMES, 0.99);
         counted < PACED_FRAMES && costs[counted] <= cut; counted++)
        sum += costs[counted];
    return sum / (double)counted;
}

static double slope(double (*time_frames)(ferry_pub *), uint64_t frames)
{
    double costs[2];

    for (size_t i = 0; i < 2; i++) {
        turn->stream = i;
        turn->frames = frames;
        meet();
        for (uint64_t left = WARM_UP + frames; left > frames; left--)
            send_word(streams[i].pub, player.size, left);
        costs[i] = time_frames(streams[i].pub);
        meet();
    }
    return (costs[1] - costs[0]) / (streams[1].subscribers - streams[0].subscribers);
}

static double flat_out(void)
{
    return slope(time_flat_out, FLAT_OUT_FRAMES);
}

static double paced(void)
{
    return slope(time_paced, PACED_FRAMES);
}

const struct play plays[] = {
    {"flat-out", open_streams, .sample = flat_out, .close = close_streams},
    {"paced", open_streams, .sample = paced, .close = close_streams},
    {0},
};
