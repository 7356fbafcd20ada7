/* Work that is queued on a device and uses buffers. It keeps them alive, and others wait for it. */
#ifndef FERRY_BUF_PENDING_H
#define FERRY_BUF_PENDING_H

#include "buf/buf.h"

/* A part of a buffer, and what is done to it. */
struct use {
    ferry_buf *buf;
    size_t offset, len;
    unsigned access;
};

struct work {
    struct use uses[2]; /* the second may have no buffer */
    /* Unless NULL, it runs once on some thread, when the work is done or has failed. */
    void (*then)(void *arg, int err);
    void *arg;
};

extern __attribute__((visibility("hidden"))) _Atomic uint32_t ferry__pending_count;

/* Follows what is on `stream` so far. If that fails, this waits for it instead. */
int ferry__pending_add(struct device *device, void *stream, const struct work *work);

/* Each waits for the work that conflicts with `use`: on a stream, or on this thread. */
int ferry__pending_order(const struct use *use, struct device *device, void *stream);
int ferry__pending_await(const struct use *use);

/* Has every later wait for the buffer fail, since what was writing it will never finish. */
void ferry__pending_tear(ferry_buf *buf);

/* Whether the end of some work may yet give the pool a buffer back. */
bool ferry__pending_holds(ferry_pool *pool);

/* All that a process without a GPU pays is this branch. */
static ALWAYS_INLINE int pending_await(ferry_buf *buf, size_t offset, size_t len, unsigned access)
{
    /* Pairs with the decrement in follow. */
    return likely(!load_acquire(&ferry__pending_count))
               ? 0
               : ferry__pending_await(&(struct use){buf, offset, len, access});
}

/* Makes sure that a range is fit to be handed to a peer. */
static ALWAYS_INLINE int buf_settle(ferry_buf *buf, size_t offset, size_t len, unsigned access)
{
    int err = unlikely(buf->flags & BUF_WRAPPED) && buf_memory(buf)
                  ? ferry__memory_reach(buf_memory(buf))
                  : 0;
    return err ? err : pending_await(buf, offset, len, access);
}

#endif
