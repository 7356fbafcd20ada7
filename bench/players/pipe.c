/* A pipe each way, with blocking reads, for messages of up to PIPE_BUF bytes. */
#include "link.h"
#include "payload.h"

#include <unistd.h>

static int outgoing, incoming;
static void *source, *sink;

void link_open(void)
{
    int pipes[2][2];

    if (pipe(pipes[0]) != 0 || pipe(pipes[1]) != 0)
        err(1, "pipe");
    fork_far_end();
    outgoing = pipes[player.is_far][1];
    incoming = pipes[!player.is_far][0];
    close(pipes[player.is_far][0]);
    close(pipes[!player.is_far][1]);
    source = payload_new(player.size);
    sink = payload_new(player.size);
}

void link_send(uint64_t seq, size_t len, bool more)
{
    (void)more;
    expect(write(outgoing, payload_stamp(source, len, seq), len), len, "the length written");
}

void link_recv(uint64_t seq, size_t len)
{
    expect(read(incoming, sink, len), len, "the length read");
    payload_check(sink, len, seq);
}

void link_close(void)
{
    close(outgoing);
    close(incoming);
}
