/* What the tests and the probe module agree on: arguments and results. */
#ifndef TESTS_WORKER_PROBE_H
#define TESTS_WORKER_PROBE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The status of `hold` if its caller asked to cancel it. */
#define SAW_CANCEL 77

/* For `produce`: allocate `count` buffers of `size` bytes and return `len` bytes of each. */
struct order {
    size_t count, size, len;
    int status;
};

/* For `notify`: signal an event, then wait at the gate if `hold`, then return `status`. */
struct notice {
    size_t index;
    int error;
    bool hold;
    int status;
};

/* From `survey`, one for each range. */
struct survey {
    size_t len;
    uint64_t access, digest;
};

/* FNV-1a. */
static inline uint64_t digest(const void *data, size_t len)
{
    const unsigned char *byte = data;
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < len; i++)
        hash = (hash ^ byte[i]) * 0x100000001b3;
    return hash;
}

#endif
