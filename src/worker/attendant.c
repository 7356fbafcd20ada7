/* A queue's thread for when its user is not waiting on it. It stays out of the way otherwise:
 * taking the lock or reading the ring would slow a user who is doing the same. */
#include "worker/client.h"

/* Replies that lie unread for this long are read, so that a worker never stalls on a full ring and
 * buffers are let go. */
#define ROUND (20 * MILLISECOND)

struct rest {
    struct attendant *attendant;
    uint32_t summons;
};

static bool is_summoned(void *arg)
{
    const struct rest *rest = arg;
    return load_relaxed(&rest->attendant->summons) != rest->summons;
}

/* Works for as long as the queue needs it, and returns whether calls are still pending. */
static bool serve(ferry_queue *queue, bool neglected)
{
    struct deadline forever = deadline_in(FERRY_FOREVER);
    lock_take(&queue->lock);
    while (!queue->error && (queue_needs_attendant(queue) ||
                             (neglected && !queue->waiters && load_relaxed(&queue->pending))))
        ferry__queue_await(queue, NULL, &forever);
    /* After a summons it does one more round anyway, or each call of a run would summon it. */
    bool on_duty = queue->attendant.on_duty = !neglected || load_relaxed(&queue->pending);
    lock_drop(&queue->lock);
    return on_duty;
}

static void *attend(void *arg)
{
    ferry_queue *queue = arg;
    struct attendant *attendant = &queue->attendant;
    struct rest rest = {attendant, 0};
    bool on_duty = false;
    while (!attendant->dismissed) {
        uint64_t finished = load_relaxed(&queue->finished);
        struct deadline round = deadline_in(on_duty ? ROUND : FERRY_FOREVER);
        wait_until((struct wait){.bell = &attendant->bell, .ready = is_summoned, .arg = &rest},
                   &round);
        uint32_t summons = attendant->summons;
        bool summoned = summons != rest.summons;
        rest.summons = summons;
        if (summoned || finished == load_relaxed(&queue->finished))
            on_duty = serve(queue, !summoned);
    }
    return NULL;
}

int ferry__attendant_start(ferry_queue *queue)
{
    struct attendant *attendant = &queue->attendant;
    int err = attendant->started ? 0
                                 : ferry__thread_start(&attendant->thread, "ferry-attendant",
                                                       THREAD_CONTROL, attend, queue);
    attendant->started = !err;
    return err;
}

static void wake(struct attendant *attendant)
{
    attendant->summons++;
    ferry__bell_ring(&attendant->bell);
}

void ferry__attendant_summon(ferry_queue *queue)
{
    queue->attendant.on_duty = true;
    wake(&queue->attendant);
}

void ferry__attendant_dismiss(ferry_queue *queue)
{
    struct attendant *attendant = &queue->attendant;
    if (!attendant->started)
        return;
    attendant->dismissed = true;
    wake(attendant);
    pthread_join(attendant->thread, NULL);
}
