/* Waiting for events, and cancelling them. */
#include "worker/client.h"

#include <stdlib.h>

#define fail_timed_out() fail_plain(-ETIMEDOUT, "the event did not complete in time")

struct event_set {
    ferry_event *const *events;
    size_t count;
    size_t first_done;
};

static bool find_done(void *arg)
{
    struct event_set *set = arg;
    for (set->first_done = 0; set->first_done < set->count; set->first_done++)
        if (event_is_done(set->events[set->first_done]))
            return true;
    return false;
}

static bool advance_and_find_done(void *arg)
{
    struct event_set *set = arg;
    const ferry_queue *previous = NULL;
    for (size_t i = 0; i < set->count && !event_is_done(set->events[i]); i++) {
        ferry_queue *queue = set->events[i]->queue;
        if (queue && queue != previous) {
            lock_take(&queue->lock);
            ferry__queue_advance(queue, NULL);
            lock_drop(&queue->lock);
            previous = queue;
        }
    }
    return find_done(set);
}

/* No one bell serves several queues, so their attendants pass the news on to this thread's. */
static int sleep_for_any(struct event_set *set, struct bell *bell, struct deadline *deadline)
{
    _Atomic uint32_t news = 0;
    struct watcher *watchers = calloc(set->count, sizeof *watchers);
    if (!watchers)
        return fail_memory();
    for (size_t i = 0; i < set->count; i++) {
        watchers[i].bell = bell;
        watchers[i].news = &news;
        ferry__event_watch(set->events[i], &watchers[i]);
    }
    int err = wait_until((struct wait){.bell = bell, .ready = find_done, .arg = set}, deadline);
    for (size_t i = 0; i < set->count; i++)
        ferry__event_unwatch(&watchers[i]);
    free(watchers);
    return err;
}

static int wait_for_any(struct event_set *set, struct deadline *deadline)
{
    static _Thread_local struct spin spin = {.limit = DEFAULT_SPIN, .budget = DEFAULT_SPIN};
    if (advance_and_find_done(set))
        return 0;
    int64_t start = ferry_now();
    int64_t left = deadline_left(deadline);
    int64_t spin_end = start + (int64_t)min_u64(load_relaxed(&spin.budget), left);
    while (ferry_now() < spin_end)
        if (advance_and_find_done(set))
            return 0;
    if (!deadline_left(deadline))
        return fail_timed_out();

    struct bell bell = {0};
    ferry__spin_failed(&spin);
    int err = sleep_for_any(set, &bell, deadline);
    if (!err)
        ferry__spin_slept(&spin, ferry_now() - start, &bell);
    return err == -ETIMEDOUT ? fail_timed_out() : err;
}

static ALWAYS_INLINE int wait_for_one(ferry_event *event, struct deadline *deadline)
{
    ferry_queue *queue = event->queue;
    if (event_is_done(event))
        return 0;
    if (!queue)
        return wait_for_any(&(struct event_set){&event, 1, 0}, deadline);
    int err = 0;
    lock_take(&queue->lock);
    ferry__queue_advance(queue, NULL);
    while (!err && !event_is_done(event))
        err = ferry__queue_await(queue, event, deadline);
    lock_drop(&queue->lock);
    return event_is_done(event) ? 0 : fail_timed_out();
}

int ferry_event_wait(ferry_event *event, ferry_reply *reply, int64_t timeout_ns)
{
    if (inherited(event->generation))
        return fail_inherited();
    struct deadline deadline = deadline_in(timeout_ns);
    int err = wait_for_one(event, &deadline);
    return err ? err : event_outcome(event, reply);
}

int ferry__check_events(ferry_event *const *events, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!events || !events[i])
            return fail(-EINVAL, "event %zu is NULL", i);
        if (inherited(events[i]->generation))
            return fail_inherited();
    }
    return 0;
}

int ferry_event_wait_any(ferry_event *const *events, size_t count, size_t *index,
                         int64_t timeout_ns)
{
    struct event_set set = {events, count, 0};
    struct deadline deadline = deadline_in(timeout_ns);
    int err = count ? ferry__check_events(events, count)
                    : fail_plain(-EINVAL, "there are no events to wait for");
    if (!err)
        err = wait_for_any(&set, &deadline);
    if (!err && index)
        *index = set.first_done;
    return err;
}

int ferry_event_wait_all(ferry_event *const *events, size_t count, int64_t timeout_ns)
{
    struct deadline deadline = deadline_in(timeout_ns);
    int err = ferry__check_events(events, count);
    for (size_t i = 0; !err && i < count; i++)
        err = wait_for_one(events[i], &deadline);
    for (size_t i = 0; !err && i < count; i++)
        err = event_outcome(events[i], NULL);
    return err;
}

#define fail_cancelled() fail_plain(-ECANCELED, "the call was cancelled")

/* Only the worker knows whether a call that was sent has started. */
static int cancel_in_flight(ferry_event *event, const struct control_cancel *which)
{
    ferry_queue *queue = event->queue;
    int err = ferry__worker_control(queue->worker, CONTROL_CANCEL, which, sizeof *which, NULL);
    if (err == -EBUSY)
        return err;
    if (err) { /* it has run, or the worker has gone: either way its end is on the way */
        struct deadline deadline = deadline_in(SECOND);
        return wait_for_one(event, &deadline) ? fail_plain(-EBUSY, "the call can no longer be "
                                                                   "cancelled")
                                              : fail_complete();
    }
    lock_take(&queue->lock);
    ferry__call_fail_early(event, fail_cancelled());
    ferry__queue_wake_waiters(queue);
    lock_drop(&queue->lock);
    return event->error == -ECANCELED ? 0 : fail_complete();
}

int ferry_event_cancel(ferry_event *event)
{
    ferry_queue *queue = event->queue;
    if (inherited(event->generation))
        return fail_inherited();
    if (!queue)
        return ferry__event_try_signal(event, -ECANCELED, "the event was cancelled")
                   ? 0
                   : fail_complete();
    lock_take(&queue->lock);
    ferry__queue_advance(queue, event);
    struct control_cancel which = {queue->id, event->number};
    bool done = event_is_done(event);
    bool held = event->held;
    if (held) {
        ferry__call_finish(event, fail_cancelled());
        ferry__queue_send_held(queue);
        ferry__queue_wake_waiters(queue);
    }
    lock_drop(&queue->lock);
    if (done)
        return fail_complete();
    return held ? 0 : cancel_in_flight(event, &which);
}
