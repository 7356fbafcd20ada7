/* One wait on many channels, at a cost that does not grow with the silent ones.
 *
 * A poller is for one thread at a time, which uses each channel's sides as ferry_chan_arm does. */
#ifndef FERRY_POLLER_H
#define FERRY_POLLER_H

#include <ferry/chan.h>

typedef struct ferry_poller ferry_poller;

typedef struct {
    ferry_chan *chan;
    void *user;
    unsigned events;
    uint64_t reserved[1];
} ferry_ready;

/* The caller owns the poller. */
FERRY_API int ferry_poller_open(ferry_poller **out);

/* Watches `chan`, which stays the caller's, for FERRY_READABLE, FERRY_WRITABLE or both; adding it
 * again changes them. A channel is in one poller at most, and is not armed by hand meanwhile.
 * Closing a channel removes it. */
FERRY_API int ferry_poller_add(ferry_poller *poller, ferry_chan *chan, unsigned events, void *user);
FERRY_API void ferry_poller_remove(ferry_poller *poller, ferry_chan *chan);

/* Waits for a channel to be ready. Channels that stay ready take turns. */
FERRY_API int ferry_poller_wait(ferry_poller *poller, ferry_ready *ready, int64_t timeout_ns);

/* A descriptor and its arm step, as ferry_chan_fd and ferry_chan_arm. */
FERRY_API int ferry_poller_fd(ferry_poller *poller, int *fd);
FERRY_API int ferry_poller_arm(ferry_poller *poller);

/* Makes the wait in progress, or else the next that would wait, return -EINTR. Any thread, and
 * signal handlers. */
FERRY_API void ferry_poller_interrupt(ferry_poller *poller);

/* Frees the poller; its channels stay open. */
FERRY_API void ferry_poller_close(ferry_poller *poller);

#endif
