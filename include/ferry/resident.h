/* A running kernel as a peer: it takes requests from the CPU and answers them, with no launch in
 * between. The kernel's side is <ferry/resident.cuh>. A resident is for one thread at a time. */
#ifndef FERRY_RESIDENT_H
#define FERRY_RESIDENT_H

#include <ferry/base.h>

#define FERRY_RESIDENT_BYTES 32 /* in a request or an answer, at most */

typedef struct ferry_resident ferry_resident;

/* The kernel's end, to be passed to it by value. Its members are ferry's. */
typedef struct {
    void *inbox, *outbox;
    int64_t idle_ns;
    uint32_t served;
    uint32_t reserved[9];
} ferry_mailbox;

typedef struct {
    const char *device; /* default: "cuda:0" */
    /* The kernel leaves after this long without a request, or never for FERRY_FOREVER; default 10
     * s. Until it leaves, whatever waits for the whole device waits too, as cudaFree does. */
    int64_t idle_ns;
    uint64_t reserved[8];
} ferry_resident_opts;

/* The caller owns the resident, and launches one kernel with its mailbox. */
FERRY_API int ferry_resident_open(ferry_resident **out, const ferry_resident_opts *opts);
FERRY_API ferry_mailbox ferry_resident_mailbox(const ferry_resident *resident);

/* Sends a request, padded with zeroes, and spins for the first `answer_len` bytes of the answer.
 * -EINPROGRESS: the request is posted, and its answer will be dropped. -ETIMEDOUT: such a request
 * is still unanswered. -EPIPE: the kernel has left. */
FERRY_API int ferry_resident_call(ferry_resident *resident, const void *request, size_t request_len,
                                  void *answer, size_t answer_len, int64_t timeout_ns);

/* Tells the kernel to leave, waits until it has, and frees the resident. -ETIMEDOUT: it is busy or
 * has not started; it will leave when it next looks, so its mailbox's memory is never freed. */
FERRY_API int ferry_resident_close(ferry_resident *resident, int64_t timeout_ns);

/* The mailbox's layout, for its two ends. A message is 64-bit words, each with four of its bytes
 * below its number. A word is never torn, so a message needs no fence and no doorbell. */
#define FERRY_MAILBOX_WORDS (FERRY_RESIDENT_BYTES / 4)
/* After the message: in the inbox, nonzero to stop; in the outbox, nonzero once it has left. */
#define FERRY_MAILBOX_END FERRY_MAILBOX_WORDS

#endif
