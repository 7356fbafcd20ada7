/* Pages to compute, the same for every contender. The mode is gcm-BITS or keystream-BITS. */
#ifndef BENCH_PAGES_WORK_H
#define BENCH_PAGES_WORK_H

#include "player.h"

#define PAGE ((size_t)4096)
#define ITEM ((size_t)32) /* the stride of keys, IVs and tags */

struct work {
    bool gcm;
    size_t count, key_len;
    unsigned char *in, *out, *keys, *ivs, *tags; /* in that order, in one mapping */
};

/* How much memory player.size bytes of pages need, and their work laid out in it. */
size_t work_size(void);
struct work work_in(unsigned char *memory);

/* Exits unless a sample of the output is right. */
void work_check(const struct work *work);

/* What a contender gives pages_batch.c. `start` returns work_size() bytes of shared memory. */
void *start(void);
void compute(const struct work *work);

#endif
