/* Each side polls memory that is near it and writes to the other's, since a store crosses the bus
 * once and a load twice. With no window, the kernel has to poll the host's memory instead. */
#include "base/clock.h"
#include "base/log.h"
#include "base/process.h"
#include "device/vector.h"

#include <ferry/cuda.h>
#include <ferry/resident.h>
#include <stdlib.h>

#define BOX_SIZE (4 * KiB)
#define DEFAULT_IDLE (10 * SECOND)

/* An answer that takes longer than this is not worth a whole core. */
#define SPIN_TIME MILLISECOND
#define NAP (50 * MICROSECOND)
#define LOOKS_PER_CLOCK 256

struct ferry_resident {
    uint32_t generation;
    uint32_t sent;
    bool unanswered;
    char *inbox;
    _Atomic uint64_t *outbox;
    const struct vectors *vectors;
    ferry_buf *inbox_buf, *outbox_buf;
    ferry_mailbox mailbox;
};

static void resident_free(ferry_resident *resident)
{
    ferry_buf_unref(resident->inbox_buf);
    ferry_buf_unref(resident->outbox_buf);
    free(resident);
}

static int make_inbox(ferry_resident *resident, const char *device)
{
    void *window;
    int err = ferry_buf_new(&resident->inbox_buf, BOX_SIZE, &(ferry_buf_opts){.device = device});
    if (!err && ferry_buf_map(resident->inbox_buf, &window)) {
        ferry__log(FERRY_LOG_INFO, "a resident kernel polls host memory: %s", ferry_error());
        ferry_buf_unref(resident->inbox_buf);
        resident->inbox_buf = NULL;
        err = ferry_buf_new(&resident->inbox_buf, BOX_SIZE, NULL);
    }
    return err ? err : ferry_cuda_pointer(resident->inbox_buf, &resident->mailbox.inbox);
}

int ferry_resident_open(ferry_resident **out, const ferry_resident_opts *opts)
{
    ferry_resident *resident = calloc(1, sizeof *resident);
    if (!resident)
        return fail_memory();
    int err = make_inbox(resident, opts && opts->device ? opts->device : "cuda:0");
    if (!err && !(err = ferry_buf_new(&resident->outbox_buf, BOX_SIZE, NULL)))
        err = ferry_cuda_pointer(resident->outbox_buf, &resident->mailbox.outbox);
    if (err) {
        resident_free(resident);
        return err;
    }
    resident->generation = ferry__generation;
    resident->inbox = ferry_buf_data(resident->inbox_buf);
    resident->outbox = ferry_buf_data(resident->outbox_buf);
    resident->vectors = ferry__vectors();
    resident->mailbox.idle_ns = opts && opts->idle_ns ? opts->idle_ns : DEFAULT_IDLE;
    *out = resident;
    return 0;
}

ferry_mailbox ferry_resident_mailbox(const ferry_resident *resident)
{
    return resident->mailbox;
}

static bool has_left(const ferry_resident *resident)
{
    /* Pairs with the fence in ferry_mailbox_take. */
    return load_acquire(&resident->outbox[FERRY_MAILBOX_END]);
}

/* Whether all of the answer to the last request is there. */
static bool read_answer(const ferry_resident *resident, uint32_t *parts)
{
    for (int i = FERRY_MAILBOX_WORDS; i--;) {
        uint64_t word = load_acquire(&resident->outbox[i]); /* pairs with the kernel's own fence */
        if (word >> 32 != resident->sent)
            return false;
        parts[i] = (uint32_t)word;
    }
    return true;
}

/* Waits for the answer, or with no `parts` only for the kernel to leave, which is -EPIPE. */
static int await_kernel(const ferry_resident *resident, uint32_t *parts, struct deadline *deadline)
{
    struct deadline spin = deadline_in(SPIN_TIME);
    for (;;) {
        for (int look = 0; look < LOOKS_PER_CLOCK; look++) {
            bool left = has_left(resident);
            if (parts && read_answer(resident, parts))
                return 0;
            if (left)
                return fail_plain(-EPIPE, "the kernel has left: it was idle for too long");
            cpu_relax();
        }
        if (!deadline_left(deadline))
            return fail_plain(-ETIMEDOUT, "timed out: the kernel is busy, or is not running");
        if (!deadline_left(&spin))
            ferry__nap(NAP);
    }
}

int ferry_resident_call(ferry_resident *resident, const void *request, size_t request_len,
                        void *answer, size_t answer_len, int64_t timeout_ns)
{
    if (inherited(resident->generation))
        return fail_inherited();
    if (request_len > FERRY_RESIDENT_BYTES || answer_len > FERRY_RESIDENT_BYTES)
        return fail(-EMSGSIZE, "a request or an answer is at most %d bytes; put more in a buffer",
                    FERRY_RESIDENT_BYTES);
    struct deadline deadline = deadline_in(timeout_ns);
    uint32_t asked[FERRY_MAILBOX_WORDS] = {0}, answered[FERRY_MAILBOX_WORDS];
    int err = resident->unanswered ? await_kernel(resident, answered, &deadline) : 0;
    if (err)
        return err;

    uint64_t words[FERRY_MAILBOX_WORDS], number = (uint64_t)++resident->sent << 32;
    copy_bytes(asked, request, request_len);
    for (int i = 0; i < FERRY_MAILBOX_WORDS; i++)
        words[i] = number | asked[i];
    ferry__window_fence(); /* what the request speaks of goes first */
    ferry__window_store(resident->vectors, resident->inbox, words, sizeof words);

    err = await_kernel(resident, answered, &deadline);
    resident->unanswered = err;
    if (!err)
        copy_bytes(answer, answered, answer_len);
    return err == -ETIMEDOUT
               ? fail_plain(-EINPROGRESS, "the kernel did not answer in time, and may yet act")
               : err;
}

int ferry_resident_close(ferry_resident *resident, int64_t timeout_ns)
{
    if (!resident)
        return 0;
    if (inherited(resident->generation)) {
        ferry__abandon(resident);
        return 0;
    }
    struct deadline deadline = deadline_in(timeout_ns);
    ferry__window_store(resident->vectors, resident->inbox + FERRY_MAILBOX_END * sizeof(uint64_t),
                        &(uint64_t){1}, sizeof(uint64_t));
    if (await_kernel(resident, NULL, &deadline) == -ETIMEDOUT) {
        ferry__abandon(resident);
        return -ETIMEDOUT;
    }
    resident_free(resident);
    return 0;
}
