/* An iceoryx topic each way, polled, through the C binding. Only a chunk's first word is written
 * and read. Mode "lossless" makes the publisher wait for room in the longest queue there is. */
#include "link.h"
#include "payload.h"

#include <fcntl.h>
#include <iceoryx_binding_c/api.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LONGEST_QUEUE = 256
};

static pid_t roudi;
static iox_pub_t pub;
static iox_sub_t sub;

/* One pool that fits, so that a loan has none to search. */
static _Noreturn void become_roudi(int output)
{
    int config = memfd_create("roudi.toml", 0);

    dprintf(config,
            "[general]\nversion = 1\n[[segment]]\n[[segment.mempool]]\nsize = %zu\ncount = %d\n",
            player.size, in_mode("lossless") ? 2 * LONGEST_QUEUE : 4);
    dup2(config, STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    execl(ROUDI_PATH, ROUDI_PATH, "--config-file", "/dev/stdin", "--monitoring-mode", "off",
          "--log-level", "error", "--kill-delay", "1", NULL);
    warn("%s", ROUDI_PATH);
    _exit(1);
}

static void stop_roudi(void)
{
    if (player.is_far)
        return;
    kill(roudi, SIGTERM);
    waitpid(roudi, NULL, 0);
}

/* A machine has room for one RouDi. If ours does not start, another's must be left alone. */
static void start_roudi(void)
{
    char line[256] = "";
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0 || (roudi = fork()) < 0)
        err(1, "cannot start RouDi");
    if (roudi == 0)
        become_roudi(ends[1]);
    close(ends[1]);
    atexit(stop_roudi); /* so after the runtime's destructor, which talks to it */

    FILE *output = fdopen(ends[0], "r");
    while (output && fgets(line, sizeof line, output))
        if (strstr(line, "RouDi is ready"))
            return;
    errx(1, "RouDi did not start; is another one running? It said: %s", line);
}

static void open_ports(const char *outgoing, const char *incoming)
{
    static iox_pub_storage_t pub_storage;
    static iox_sub_storage_t sub_storage;
    iox_pub_options_t pub_options;
    iox_sub_options_t sub_options;

    iox_pub_options_init(&pub_options);
    iox_sub_options_init(&sub_options);
    if (in_mode("lossless")) {
        pub_options.subscriberTooSlowPolicy = ConsumerTooSlowPolicy_WAIT_FOR_CONSUMER;
        sub_options.queueFullPolicy = QueueFullPolicy_BLOCK_PRODUCER;
        sub_options.queueCapacity = LONGEST_QUEUE;
    }
    pub = iox_pub_init(&pub_storage, "bench", "frames", outgoing, &pub_options);
    sub = iox_sub_init(&sub_storage, "bench", "frames", incoming, &sub_options);
}

void link_open(void)
{
    static const char *const ways[] = {"there", "back"};

    player.version = ICEORYX_VERSION;
    start_roudi();
    fork_far_end();
    iox_set_loglevel(Iceoryx_LogLevel_Error);
    iox_runtime_init(player.is_far ? "ferry-bench-far" : "ferry-bench-near");
    open_ports(ways[player.is_far], ways[!player.is_far]);
    while (!iox_pub_has_subscribers(pub))
        sleep_ms(1);
}

void link_send(uint64_t seq, size_t len, bool more)
{
    void *chunk;

    (void)more;
    expect(iox_pub_loan_chunk(pub, &chunk, len), AllocationResult_SUCCESS, "a loan's result");
    memcpy(chunk, &seq, WORD);
    iox_pub_publish_chunk(pub, chunk);
}

void link_recv(uint64_t seq, size_t len)
{
    enum iox_ChunkReceiveResult result;
    const void *chunk;

    (void)len;
    while ((result = iox_sub_take_chunk(sub, &chunk)) == ChunkReceiveResult_NO_CHUNK_AVAILABLE)
        continue;
    expect(result, ChunkReceiveResult_SUCCESS, "a take's result");
    expect(word_at(chunk, 0), seq, "a chunk's first word");
    iox_sub_release_chunk(sub, chunk);
}

void link_close(void)
{
    iox_sub_deinit(sub);
    iox_pub_deinit(pub);
}
