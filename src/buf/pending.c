/* A thread polls the marks of pending work, and lets go of its buffers. A driver's callback would
 * stall the user's stream, and is not allowed to free device memory. */
#include "buf/pending.h"

#include "base/clock.h"
#include "buf/pool.h"

#include <stdlib.h>

#define POLL_INTERVAL (50 * MICROSECOND)
#define EAGER_WAIT (200 * MICROSECOND) /* a waiter polls without a pause for this long */

struct pending {
    struct list node;
    struct device *device;
    void *mark;
    int error;
    struct work work;
};

/* Set in the count for good, so that waits go on looking for torn buffers. */
#define SOME_TORN (1u << 31)

_Atomic uint32_t ferry__pending_count;

/* Never taken in a forked child. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t added = PTHREAD_COND_INITIALIZER;
static struct list queued = LIST_HEAD_OF(queued);
static bool following;

static int poll_mark(const struct pending *pending)
{
    return pending->device->driver->mark_reached(pending->device, pending->mark, false);
}

static void pending_free(struct pending *pending)
{
    if (pending->mark)
        pending->device->driver->mark_free(pending->device, pending->mark);
    free(pending);
}

static void end_work(const struct work *work, int err)
{
    if (work->then)
        work->then(work->arg, err);
    for (unsigned i = 0; i < COUNT(work->uses); i++)
        ferry_buf_unref(work->uses[i].buf);
}

void ferry__pending_tear(ferry_buf *buf)
{
    buf->root->spoiled = true;
    buf->root->torn = true;
    ferry__pending_count |= SOME_TORN;
}

static void tear_written(const struct work *work)
{
    for (unsigned i = 0; i < COUNT(work->uses) && work->uses[i].buf; i++)
        if (work->uses[i].access & FERRY_WRITE)
            ferry__pending_tear(work->uses[i].buf);
}

/* Waits until there is work to follow. Work that failed has finished too. */
static void take_finished(struct list *finished)
{
    pthread_mutex_lock(&mutex);
    while (list_empty(&queued))
        pthread_cond_wait(&added, &mutex);
    list_each (pending, &queued, struct pending, node) {
        if ((pending->error = poll_mark(pending)) != -EAGAIN) {
            if (pending->error)
                tear_written(&pending->work);
            list_remove(&pending->node);
            list_append(finished, &pending->node);
        }
    }
    pthread_mutex_unlock(&mutex);
}

static void *follow(void *unused)
{
    for (;;) {
        struct list finished = LIST_HEAD_OF(finished);
        take_finished(&finished);
        while (!list_empty(&finished)) {
            struct pending *pending = container_of(list_pop(&finished), struct pending, node);
            end_work(&pending->work, pending->error);
            ferry__pending_count--; /* pairs with pending_await */
            pending_free(pending);
        }
        ferry__nap(POLL_INTERVAL);
    }
    return unused;
}

static int enlist(struct pending *pending)
{
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    int err = following ? 0 : ferry__thread_start(&thread, "ferry-gpu", THREAD_CONTROL, follow, 0);
    if (!err) {
        following = true;
        list_append(&queued, &pending->node);
        ferry__pending_count++;
    }
    pthread_mutex_unlock(&mutex);
    pthread_cond_signal(&added);
    return err;
}

int ferry__pending_add(struct device *device, void *stream, const struct work *work)
{
    for (unsigned i = 0; i < COUNT(work->uses) && work->uses[i].buf; i++)
        ferry_buf_ref(work->uses[i].buf);
    struct pending *pending = malloc(sizeof *pending);
    if (pending) {
        *pending = (struct pending){.device = device, .work = *work};
        if (!device->driver->mark(device, &pending->mark, stream) && !enlist(pending))
            return 0;
        pending_free(pending);
    }
    int err = device->driver->stream_finish(device, stream, true);
    if (err)
        tear_written(work);
    end_work(work, err);
    return err;
}

/* By address, since one piece of memory can have many buffers. */
static bool conflicts(const struct pending *pending, const struct use *use)
{
    for (unsigned i = 0; i < COUNT(pending->work.uses); i++) {
        const struct use *held = &pending->work.uses[i];
        if (held->len && ((held->access | use->access) & FERRY_WRITE) &&
            ranges_overlap(held->buf->data + held->offset, held->len, use->buf->data + use->offset,
                           use->len))
            return true;
    }
    return false;
}

static int poll_conflicts(const struct use *use, const struct driver *except)
{
    int err = 0;
    pthread_mutex_lock(&mutex);
    list_each (pending, &queued, struct pending, node)
        if (!err && pending->device->driver != except && conflicts(pending, use))
            err = poll_mark(pending);
    pthread_mutex_unlock(&mutex);
    return err;
}

static int await_conflicts(const struct use *use, const struct driver *except)
{
    struct deadline eager = deadline_in(EAGER_WAIT);
    int err;
    while ((err = poll_conflicts(use, except)) == -EAGAIN)
        if (!deadline_left(&eager))
            ferry__nap(POLL_INTERVAL);
    if (!err && use->buf->root->torn)
        return fail_plain(-EIO, "the buffer is bad: the GPU work that was writing it failed");
    return err;
}

int ferry__pending_await(const struct use *use)
{
    return ferry__devices_inherited() ? 0 : await_conflicts(use, NULL);
}

/* A stream cannot wait for the marks of another driver or context, so this thread does. */
int ferry__pending_order(const struct use *use, struct device *device, void *stream)
{
    int err = await_conflicts(use, device->driver);
    pthread_mutex_lock(&mutex);
    list_each (pending, &queued, struct pending, node)
        if (!err && pending->device->driver == device->driver && conflicts(pending, use))
            err = device->driver->await_mark(device, pending->mark, stream);
    pthread_mutex_unlock(&mutex);
    return err == -EAGAIN ? await_conflicts(use, NULL) : err;
}

bool ferry__pending_holds(ferry_pool *pool)
{
    if (likely(!ferry__pending_count) || ferry__devices_inherited())
        return false;
    size_t others = 0;
    pthread_mutex_lock(&mutex);
    list_each (pending, &queued, struct pending, node) {
        const struct use *uses = pending->work.uses;
        others += !ferry__pool_counts(pool, uses[0].buf) &&
                  !(uses[1].buf && ferry__pool_counts(pool, uses[1].buf));
    }
    /* The count includes work that is letting go. */
    bool holds = (ferry__pending_count & ~SOME_TORN) > others;
    pthread_mutex_unlock(&mutex);
    return holds;
}
