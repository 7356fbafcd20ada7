/* A driver's call may wait for the whole device, and so for a stream at a gate. The thread that
 * opens gates therefore never calls a driver, and waits for no thread that might. */
#include "buf/pending.h"
#include "buf/transfer.h"
#include "stream/order.h"
#include "stream/sub.h"

#include <ferry/cuda.h>
#include <poll.h>

/* It lies in `buf`, which is pinned. */
struct gate {
    _Atomic uint32_t open;
    struct list node; /* while it is shut */
    ferry_buf *buf;
    ferry_frame *frame;
    ferry_chan *chan;
};

/* Never taken in a forked child. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t shut = PTHREAD_COND_INITIALIZER;
static struct list gates = LIST_HEAD_OF(gates);
static bool kept;

static int read_slate(const ferry_frame *frame, bool publisher_ended)
{
    uint64_t sequence = frame->sequence;
    bool faulted = frame->slate->faulted;
    /* Read last, and pairs with the barrier that the GPU puts before its store. */
    if (load_acquire(&frame->slate->unfinished[sequence % SLATE_WORDS]) != stamp_of(sequence))
        return 0;
    return faulted ? -EIO : publisher_ended ? -ECONNRESET : -EAGAIN;
}

static int explain(int outcome)
{
    switch (outcome) {
    case -EIO:
        return fail_plain(outcome, "the frame is bad: its publisher's kernel faulted");
    case -ECONNRESET:
        return fail_plain(outcome, "the frame is bad: the stream ended before it was finished");
    }
    return outcome;
}

int ferry__frame_outcome(const ferry_frame *frame, ferry_chan *chan)
{
    return explain(read_slate(frame, chan_peer_done(chan)));
}

/* With the mutex held. */
static void open_gate(struct gate *gate, int outcome)
{
    list_remove(&gate->node);
    if (outcome)
        ferry__pending_tear(gate->frame->buf);
    gate->frame->outcome = outcome;
    store_release(&gate->open, 1); /* pairs with the stream's wait */
}

/* The control thread would say so, but it frees buffers too. */
static bool has_ended(ferry_chan *chan)
{
    struct pollfd ends[] = {{chan->link->fd, POLLRDHUP, 0}, {chan->link->process_fd, POLLIN, 0}};
    return chan_peer_done(chan) || poll(ends, COUNT(ends), 0) > 0;
}

static void *keep_gates(void *unused)
{
    for (;;) {
        ferry_chan *asked = NULL;
        bool ended = false;
        pthread_mutex_lock(&mutex);
        while (list_empty(&gates))
            pthread_cond_wait(&shut, &mutex);
        list_each (gate, &gates, struct gate, node) {
            if (gate->chan != asked)
                ended = has_ended(asked = gate->chan);
            int outcome = read_slate(gate->frame, ended);
            if (outcome != -EAGAIN)
                open_gate(gate, outcome);
        }
        pthread_mutex_unlock(&mutex);
        ferry__nap(SLATE_INTERVAL);
    }
    return unused;
}

static int shut_gate(struct gate *gate)
{
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    int err = kept ? 0 : ferry__thread_start(&thread, "ferry-gates", THREAD_CONTROL, keep_gates, 0);
    if (!err) {
        kept = true;
        gate->frame->outcome = -EAGAIN;
        list_append(&gates, &gate->node);
    }
    pthread_mutex_unlock(&mutex);
    pthread_cond_signal(&shut);
    return err;
}

/* The stream has passed the gate, unless it failed. */
static void remove_gate(void *arg, int err)
{
    struct gate *gate = arg;
    pthread_mutex_lock(&mutex);
    if (!gate->open)
        open_gate(gate, err);
    pthread_mutex_unlock(&mutex);
    ferry_buf_unref(gate->buf);
}

int ferry__gate_install(ferry_sub *sub, ferry_frame *frame, void *stream)
{
    struct device *device;
    ferry_buf *buf;
    int err = ferry__buf_device(frame->buf, &device);
    if (err || (!sub->gates && (err = ferry_pool_open(&sub->gates, NULL))) ||
        (err = ferry_pool_get(sub->gates, sizeof(struct gate), &buf)))
        return err;
    struct gate *gate = (struct gate *)(void *)buf->data;
    *gate = (struct gate){.buf = buf, .frame = frame, .chan = sub->chan};
    list_init(&gate->node);

    char *address;
    if ((err = ferry__region_reach(buf->region, buf->data, &address)) || (err = shut_gate(gate)) ||
        (err = device->driver->await_word(device, address, 1, stream))) {
        remove_gate(gate, 0);
        return err;
    }
    struct work work = {
        .uses = {{frame->buf, 0, frame->buf->size, FERRY_WRITE}}, .then = remove_gate, .arg = gate};
    return ferry__pending_add(device, stream, &work);
}

void ferry__gates_close(ferry_sub *sub)
{
    struct deadline deadline = deadline_in(LAST_FRAME_TIME);
    for (bool waiting = sub->gates; waiting;) {
        waiting = false;
        pthread_mutex_lock(&mutex);
        list_each (gate, &gates, struct gate, node) {
            if (gate->chan == sub->chan && deadline_left(&deadline))
                waiting = true;
            else if (gate->chan == sub->chan)
                open_gate(gate, -ECONNRESET);
        }
        pthread_mutex_unlock(&mutex);
        if (waiting)
            ferry__nap(SLATE_INTERVAL);
    }
    ferry_pool_close(sub->gates);
    sub->gates = NULL;
}

int ferry_frame_wait(ferry_frame *frame, int64_t timeout_ns)
{
    if (frame->pub)
        return fail_plain(-EINVAL, "the frame has not been sent");
    struct deadline deadline = deadline_in(timeout_ns);
    while (frame->outcome == -EAGAIN) {
        if (ferry__devices_inherited())
            return fail_inherited();
        if (!deadline_left(&deadline))
            return fail_plain(-ETIMEDOUT, "timed out: the publisher's GPU is still at work");
        ferry__nap(SLATE_INTERVAL);
    }
    return explain(frame->outcome);
}

int ferry_frame_release_cuda(ferry_frame *frame, ferry_cuda_stream stream)
{
    int err =
        frame ? ferry_cuda_hold(frame->buf, frame->pub ? FERRY_WRITE : FERRY_READ, stream) : 0;
    ferry_frame_release(frame);
    return err;
}
