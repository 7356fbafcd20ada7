#include "buf/pending.h"
#include "buf/transfer.h"
#include "stream/order.h"
#include "stream/pub.h"

#include <ferry/cuda.h>

static void note_fault(void *slate, int err)
{
    if (err)
        ((struct slate *)slate)->faulted = true;
}

/* Has the stream clear the word. -EBUSY: an earlier frame still has it. */
static int chalk_up(ferry_pub *pub, struct device *device, ferry_buf *buf, void *stream)
{
    int err = pub->slate ? 0
                         : ferry_buf_new(&pub->slate, sizeof(struct slate),
                                         &(ferry_buf_opts){.read_only = true});
    if (err)
        return err;
    struct slate *slate = (struct slate *)(void *)pub->slate->data;
    uint64_t sequence = load_relaxed(&pub->sent);
    _Atomic uint32_t *word = &slate->unfinished[sequence % SLATE_WORDS];
    char *address;
    if (load_relaxed(word))
        return -EBUSY;
    if ((err = ferry__region_reach(pub->slate->region, (char *)word, &address)))
        return err;
    *word = stamp_of(sequence);
    if ((err = device->driver->set_word(device, address, 0, stream))) {
        *word = 0;
        return err;
    }
    /* The slate is only kept alive: nothing is to wait for it. */
    struct work work = {.uses = {{buf, 0, buf->size, FERRY_WRITE}, {.buf = pub->slate}},
                        .then = note_fault,
                        .arg = slate};
    return ferry__pending_add(device, stream, &work);
}

/* The copy that adopting made may be older than the stream's work. */
static int copy_again(ferry_frame *frame, void *stream)
{
    int err = ferry_cuda_hold(frame->original, FERRY_WRITE, stream);
    return err ? err : ferry_buf_copy(frame->buf, 0, frame->original, 0, frame->buf->size);
}

int ferry__slate_promise(ferry_pub *pub, ferry_frame *frame, void *stream, ferry_buf **slate)
{
    if (frame->original)
        return copy_again(frame, stream);
    ferry_buf *buf = frame->buf;
    struct device *device;
    int err = ferry__buf_device(buf, &device);
    if (!err)
        err = ferry__pending_order(&(struct use){buf, 0, buf->size, FERRY_READ}, device, stream);
    if (err || (err = device->driver->stream_finish(device, stream, false)) != -EAGAIN)
        return err;
    err = chalk_up(pub, device, buf, stream);
    if (!err)
        *slate = pub->slate;
    return err == -EBUSY ? device->driver->stream_finish(device, stream, true) : err;
}

/* A subscriber takes a frame that is unfinished when its publisher ends to be lost. */
void ferry__slate_close(ferry_pub *pub)
{
    if (!pub->slate)
        return;
    const struct slate *slate = (struct slate *)(void *)pub->slate->data;
    struct deadline deadline = deadline_in(LAST_FRAME_TIME);
    for (size_t i = 0; i < SLATE_WORDS; i++)
        while (slate->unfinished[i] && !slate->faulted && deadline_left(&deadline))
            ferry__nap(SLATE_INTERVAL);
    ferry_buf_unref(pub->slate);
}
