/* The kernel's side of <ferry/resident.h>. One thread of the grid makes these calls:
 *
 *     __global__ void twice(ferry_mailbox mailbox)
 *     {
 *         for (int number; ferry_mailbox_take(&mailbox, &number);)
 *             ferry_mailbox_answer(&mailbox, 2 * number);
 *     }
 *
 * Only the messages themselves are ordered. If they speak of other memory, call
 * __threadfence_system() after taking a request and before answering it. */
#ifndef FERRY_RESIDENT_CUH
#define FERRY_RESIDENT_CUH

#include <ferry/resident.h>
#include <string.h>

static __device__ inline int64_t ferry__device_clock()
{
    int64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

/* Loads the inbox, all at once. Returns whether all of the next request is there. */
static __device__ inline bool ferry__mailbox_look(const ferry_mailbox *mailbox, uint32_t *parts,
                                                  bool *stop)
{
    const uint64_t *inbox = (const uint64_t *)mailbox->inbox;
    uint64_t words[FERRY_MAILBOX_END + 2];
    for (int i = 0; i <= FERRY_MAILBOX_END; i += 2)
        asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                     : "=l"(words[i]), "=l"(words[i + 1])
                     : "l"(inbox + i)
                     : "memory");
    bool whole = true;
    for (int i = 0; i < FERRY_MAILBOX_WORDS; i++) {
        parts[i] = (uint32_t)words[i];
        whole &= (uint32_t)(words[i] >> 32) == mailbox->served + 1;
    }
    *stop = words[FERRY_MAILBOX_END] != 0;
    return whole;
}

/* Waits for the next request, which must be answered before another is taken. False: it was told to
 * stop, or was idle for too long, and must not use the mailbox again. */
template <typename Request>
static __device__ inline bool ferry_mailbox_take(ferry_mailbox *mailbox, Request *request)
{
    static_assert(sizeof(Request) <= FERRY_RESIDENT_BYTES, "the request is too large");
    uint32_t parts[FERRY_MAILBOX_WORDS];
    int64_t since = ferry__device_clock();
    for (bool stop = false; !stop;) {
        if (ferry__mailbox_look(mailbox, parts, &stop)) {
            memcpy(request, parts, sizeof *request);
            return true;
        }
        stop |= mailbox->idle_ns >= 0 && ferry__device_clock() - since > mailbox->idle_ns;
    }
    __threadfence_system();
    ((volatile uint64_t *)mailbox->outbox)[FERRY_MAILBOX_END] = 1;
    return false;
}

/* Answers the request that was taken last. */
template <typename Answer>
static __device__ inline void ferry_mailbox_answer(ferry_mailbox *mailbox, const Answer &answer)
{
    static_assert(sizeof(Answer) <= FERRY_RESIDENT_BYTES, "the answer is too large");
    uint32_t parts[FERRY_MAILBOX_WORDS] = {};
    memcpy(parts, &answer, sizeof answer);
    uint64_t number = (uint64_t)++mailbox->served << 32;
    for (int i = 0; i < FERRY_MAILBOX_WORDS; i += 2)
        asm volatile(
            "st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"((uint64_t *)mailbox->outbox + i),
            "l"(number | parts[i]), "l"(number | parts[i + 1])
            : "memory");
}

#endif
