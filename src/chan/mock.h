/* A receiving end with no peer, on which the code that receives a lent buffer can be run for
 * nothing but the sake of running it. It holds no resource but its own memory. */
#ifndef FERRY_CHAN_MOCK_H
#define FERRY_CHAN_MOCK_H

#include "chan/chan.h"

#define MOCK_RING 1024

struct mock {
    ferry_chan chan;
    struct lane lane;
    struct link link;
    struct import import;
    struct region region;
    alignas(CACHE_LINE) char ring[MOCK_RING];
};

/* Makes `mock`, which began as zeroes, hold one message with a buffer of `size` bytes that must not
 * be read. The payload takes at most half of the ring. */
void ferry__mock_load(struct mock *mock, const void *payload, size_t len, size_t size);

/* Brings what receiving on a real channel reads into the cache. */
void ferry__chan_warm(ferry_chan *chan);

#endif
