/* What channels and workers cost once they have been used and then left alone. */
#include "payload.h"
#include "with_ferry.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CHANNELS = 32,
    MESSAGE_LEN = 4096,
    MESSAGES = 256, /* each way: enough to touch every page of a ring */
    SETTLING_MS = 200,
};

static ferry_chan *chans[CHANNELS];
static void *source;

/* Adds up the numbers after `key` on the lines that have it, in the files that match `files` in a
 * process's /proc folder. */
static double proc_sum(pid_t pid, const char *files, const char *key)
{
    char pattern[64], line[256];
    double sum = 0;
    int seen = 0;
    glob_t paths;

    snprintf(pattern, sizeof pattern, "/proc/%d/%s", pid, files);
    if (glob(pattern, 0, NULL, &paths) != 0)
        errx(1, "nothing matches %s", pattern);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        FILE *file = fopen(paths.gl_pathv[i], "re");
        if (!file)
            err(1, "%s", paths.gl_pathv[i]);
        while (fgets(line, sizeof line, file)) {
            const char *found = strstr(line, key);
            if (found) {
                sum += strtod(found + strlen(key), NULL);
                seen++;
            }
        }
        fclose(file);
    }
    globfree(&paths);
    if (!seen)
        errx(1, "%s has no %s", pattern, key);
    return sum;
}

/* Proportional sizes, so that a page which both ends map counts once in their sum. */
static double resident_bytes(pid_t pid)
{
    return 1024 * (proc_sum(pid, "smaps_rollup", "Pss_Anon:") +
                   proc_sum(pid, "smaps_rollup", "Pss_Shmem:"));
}

/* Of every thread in the three processes, but the one that measures. */
static double context_switches(pid_t worker)
{
    const char *threads = "task/*/status", *key = "ctxt_switches:";
    double own, all, own_after;

    do {
        own = proc_sum(getpid(), "status", key);
        all = proc_sum(getpid(), threads, key);
        own_after = proc_sum(getpid(), "status", key);
    } while (own != own_after);
    return all - own + proc_sum(player.far_pid, threads, key) + proc_sum(worker, threads, key);
}

static void open_ends(void)
{
    ends_open();
    source = payload_new(MESSAGE_LEN);
}

/* Both ends do this at once. */
static void open_and_use_channels(void)
{
    for (int i = 0; i < CHANNELS; i++) {
        chans[i] = ends_connect();
        for (uint64_t seq = 1; seq <= MESSAGES; seq++) {
            send_payload(chans[i], source, MESSAGE_LEN, seq, 0);
            recv_payload(chans[i], MESSAGE_LEN, seq);
        }
    }
}

static void close_channels(void)
{
    for (int i = 0; i < CHANNELS; i++)
        ferry_chan_close(chans[i]);
}

static void block_until_closed(uint64_t count)
{
    ferry_msg msg;

    (void)count;
    open_and_use_channels();
    expect(-ferry_chan_recv(chans[0], &msg, FERRY_FOREVER), EPIPE, "the last receive's errno");
    close_channels();
}

static double wake_ups(void)
{
    open_and_use_channels();
    struct callee callee = callee_open("echo");
    callee_greet(&callee);
    sleep_ms(SETTLING_MS);

    double before = context_switches(callee_pid(&callee));
    sleep_ms(1000);
    double after = context_switches(callee_pid(&callee));

    callee_close(&callee);
    close_channels();
    return after - before;
}

static double memory(void)
{
    sleep_ms(SETTLING_MS);
    double before = resident_bytes(getpid()) + resident_bytes(player.far_pid);
    open_and_use_channels();
    sleep_ms(SETTLING_MS);
    double after = resident_bytes(getpid()) + resident_bytes(player.far_pid);

    close_channels();
    return (after - before) / CHANNELS;
}

const struct play plays[] = {
    {"wake-ups", open_ends, .sample = wake_ups, .far = block_until_closed, .close = ends_close},
    {"memory", open_ends, .sample = memory, .far = block_until_closed, .close = ends_close},
    {0},
};
