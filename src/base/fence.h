/* Asymmetric fences.
 *
 * "Store mine, then load yours" needs a full fence on both sides, and after a store to a line that
 * another core polls, that fence costs a cache miss. With membarrier(2) the busy side needs only to
 * stop the compiler, while the rare side has the kernel fence the busy side's core for it. */
#ifndef FERRY_BASE_FENCE_H
#define FERRY_BASE_FENCE_H

#include "base/util.h"

/* Whether this process can be the rare side. */
bool ferry__fence_available(void);

/* Signs this process up as a busy side. That is instant before its first thread starts; afterwards
 * it takes milliseconds, and is left to the control thread. Call it with no lock held. */
void ferry__fence_enrol(void);

/* Whether this process may be the busy side yet. */
bool ferry__fence_enrolled(void);

static inline void fence_light(void)
{
    atomic_signal_fence(memory_order_seq_cst);
}

/* The partners of fence_light: in this process, and in every enrolled one. */
void ferry__fence_threads(void);
void ferry__fence_processes(void);

void ferry__fence_after_fork(void);

#endif
