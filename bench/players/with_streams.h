/* What the players of ferry's streams share. */
#ifndef BENCH_WITH_STREAMS_H
#define BENCH_WITH_STREAMS_H

#include "with_ferry.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

struct address {
    char text[48];
};

/* Unique to the calling process, so make it before forking. */
static inline struct address address_for(const char *purpose)
{
    struct address address;

    snprintf(address.text, sizeof address.text, "bench-%d-%s", getpid(), purpose);
    return address;
}

static inline ferry_pub *publisher_for(struct address address, unsigned subscribers)
{
    ferry_pub *pub;

    player.version = ferry_version();
    must(ferry_pub_open(&pub, address.text, &(ferry_pub_opts){.wait_for = subscribers}));
    return pub;
}

static inline ferry_sub *subscriber_to(struct address address, unsigned depth)
{
    ferry_sub *sub;

    player.version = ferry_version();
    must(ferry_sub_open(&sub, address.text, &(ferry_sub_opts){.depth = depth}, FERRY_FOREVER));
    return sub;
}

static inline void send_word(ferry_pub *pub, size_t len, uint64_t word)
{
    ferry_frame *frame;

    must(ferry_pub_loan(pub, len, &frame, FERRY_FOREVER));
    memcpy(ferry_frame_data(frame), &word, WORD);
    must(ferry_pub_send(pub, frame));
}

/* Tries again after each time-out. */
static inline void recv_word(ferry_sub *sub, size_t len, uint64_t word, int64_t timeout_ns)
{
    ferry_frame *frame;
    int err;

    while ((err = ferry_sub_recv(sub, &frame, timeout_ns)) == -ETIMEDOUT)
        continue;
    must(err);
    expect(ferry_frame_size(frame), len, "a frame's size");
    expect(word_at(ferry_frame_data(frame), 0), word, "a frame's first word");
    ferry_frame_release(frame);
}

#endif
