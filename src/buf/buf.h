#ifndef FERRY_BUF_BUF_H
#define FERRY_BUF_BUF_H

#include "buf/region.h"

#include <ferry/buf.h>

#define BUF_READ_ONLY 1u /* to this process */
#define BUF_RECYCLED 2u  /* its memory will be reused, so a peer must say when it has finished */
#define BUF_ONE_PEER 4u  /* its descriptor holds memory that is not for everyone */
#define BUF_BORROWED 8u  /* a peer waits for it to come back */
#define BUF_WRAPPED 16u  /* the memory is the user's */

struct ferry_buf {
    _Atomic uint32_t refs;
    uint8_t flags;
    /* Of a recycled root: someone out of reach may still use it, so it must never be reused. */
    _Atomic bool spoiled;
    _Atomic bool stale; /* the same happened to this handle, and its user has not been told */
    _Atomic bool torn;  /* of a root: a GPU began to write it, and will never finish */
    char *data;
    size_t size;
    struct region *region; /* NULL for wrapped memory; pinned by the root or by its owner */
    ferry_buf *root;       /* itself, unless it is a slice */
    void (*dispose)(ferry_buf *buf); /* runs when the last reference goes */
};

/* The other end of a channel, as far as sharing goes. Channels to one worker have the same id. */
struct peer {
    uint64_t id;
    bool accepts_files;
};

/* Makes `buf` a root with one reference. The caller has arranged the pin. */
static inline void buf_init(ferry_buf *buf, struct region *region, char *data, size_t size,
                            unsigned flags, void (*dispose)(ferry_buf *))
{
    store_relaxed(&buf->refs, 1);
    store_relaxed(&buf->spoiled, false);
    store_relaxed(&buf->stale, false);
    store_relaxed(&buf->torn, false);
    buf->flags = flags;
    buf->data = data;
    buf->size = size;
    buf->region = region;
    buf->root = buf;
    buf->dispose = dispose;
}

/* NULL unless the buffer is on a device. */
static inline struct device_memory *buf_memory(const ferry_buf *buf)
{
    return buf->region ? buf->region->memory : NULL;
}

/* Whether kernels have an address for it: in a device's memory, or pinned in the host's. */
static inline bool buf_is_on_gpu(const ferry_buf *buf)
{
    return buf->region && (buf->region->memory || buf->region->pinned_at);
}

static inline bool buf_peers_read_only(const ferry_buf *buf)
{
    return (buf->flags & BUF_READ_ONLY) || (buf->region && load_relaxed(&buf->region->sealed));
}

/* NULL if `peer` may map the buffer, else why it gets a copy, as a static sentence. */
const char *ferry__buf_why_copied(ferry_buf *buf, const struct peer *peer);

/* -ERANGE unless the range lies in the buffer. */
int ferry__buf_check_range(const ferry_buf *buf, size_t offset, size_t len);

/* The same, and -EROFS if `access` writes a read-only buffer. */
int ferry__buf_check_access(const ferry_buf *buf, size_t offset, size_t len, unsigned access);

#endif
