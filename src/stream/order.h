/* Frames that are sent while a GPU is still filling them.
 *
 * Such a frame comes with its publisher's slate, on which it has a word that the GPU clears when
 * the frame is finished. Subscribers can only read the slate. So a subscriber's stream waits at a
 * gate of its own instead, which a thread opens when the word is cleared or never will be. */
#ifndef FERRY_STREAM_ORDER_H
#define FERRY_STREAM_ORDER_H

#include "stream/frame.h"

#define SLATE_WORDS 1023

/* How often a wait looks at a slate: a GPU's store wakes nobody. */
#define SLATE_INTERVAL (20 * MICROSECOND)

/* How long closing waits for the frames that are unfinished. */
#define LAST_FRAME_TIME (5 * SECOND)

struct slate {
    _Atomic uint32_t unfinished[SLATE_WORDS]; /* by sequence: its stamp, else 0 or a later one's */
    _Atomic uint32_t faulted;                 /* the GPU will clear no more of them */
};

static inline uint32_t stamp_of(uint64_t sequence)
{
    return (uint32_t)sequence << 1 | 1;
}

/* A stream, where NULL is one too. */
struct order {
    void *stream;
};

/* slate.c: the publisher's side. */
/* Has the stream report when it has finished the next frame. `*slate` is NULL if it already has. */
int ferry__slate_promise(ferry_pub *pub, ferry_frame *frame, void *stream, ferry_buf **slate);
void ferry__slate_close(ferry_pub *pub);

/* gate.c: the subscriber's. */
/* Whether a frame with a slate is finished, as ferry_frame_wait but -EAGAIN for not yet. */
int ferry__frame_outcome(const ferry_frame *frame, ferry_chan *chan);
/* Holds the stream back until the frame has an outcome. */
int ferry__gate_install(ferry_sub *sub, ferry_frame *frame, void *stream);
/* Before the subscriber's channel closes: waits for its gates to open. */
void ferry__gates_close(ferry_sub *sub);

#endif
