/* What this build can do on this machine. `ferry info` prints the same. */
#ifndef FERRY_INFO_H
#define FERRY_INFO_H

#include <ferry/base.h>

typedef struct {
    const char *section; /* "version", "transport", "device", "capability" or "limit" */
    const char *name;
    bool available;
    const char *detail; /* what it is; where it is not available, why not and the cure */
    uint64_t value;     /* a limit's number, else 0 */
    uint64_t reserved[4];
} ferry_fact;

/* The fact and its strings are valid until the callback returns. */
typedef void ferry_fact_fn(const ferry_fact *fact, void *user);

/* Calls `fn` on this thread for each fact, section by section. Any thread. It starts the GPUs'
 * drivers, which a child that is forked later cannot use. */
FERRY_API void ferry_info(ferry_fact_fn *fn, void *user);

#endif
