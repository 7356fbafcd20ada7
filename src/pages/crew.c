#include "pages/crew.h"

#include "base/log.h"
#include "base/process.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define SHARE (2 * MiB)     /* the least work that pays for waking a thread */
#define HELPING (512 * KiB) /* what a thread takes at a time */
#define PAGE_SETUP 256      /* costs about as much as this many bytes */

/* One job, while it is shared. */
struct shift {
    const struct job *job;
    size_t helping; /* in pages */
    _Atomic size_t next;
    _Atomic int64_t failures;
    _Atomic int error;
    char why[ERROR_TEXT_MAX];
};

void ferry__crew_init(struct crew *crew, const struct backend *backend, unsigned size)
{
    cpu_set_t cores;
    if (!size)
        size = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    *crew = (struct crew){.backend = backend,
                          .size = size,
                          .turn = PTHREAD_MUTEX_INITIALIZER,
                          .mutex = PTHREAD_MUTEX_INITIALIZER,
                          .wanted = PTHREAD_COND_INITIALIZER,
                          .finished = PTHREAD_COND_INITIALIZER};
}

static void work(const struct crew *crew, struct shift *shift)
{
    size_t count = shift->job->count, first;
    while ((first = atomic_fetch_add(&shift->next, shift->helping)) < count) {
        int64_t result = ferry__backend_run(crew->backend, shift->job, first,
                                            min_u64(first + shift->helping, count));
        if (result > 0)
            shift->failures += result;
        else if (result < 0 && !atomic_exchange(&shift->error, (int)result))
            snprintf(shift->why, sizeof shift->why, "%s", ferry_error());
    }
}

static void *help(void *arg)
{
    struct crew *crew = arg;
    pthread_mutex_lock(&crew->mutex);
    while (!crew->dismissed) {
        struct shift *shift = crew->shift;
        if (!shift) {
            pthread_cond_wait(&crew->wanted, &crew->mutex);
            continue;
        }
        crew->working++;
        pthread_mutex_unlock(&crew->mutex);
        work(crew, shift);
        pthread_mutex_lock(&crew->mutex);
        crew->shift = NULL;
        if (--crew->working == 0)
            pthread_cond_signal(&crew->finished);
    }
    pthread_mutex_unlock(&crew->mutex);
    return NULL;
}

/* A job gets done with however many there are. */
static void hire(struct crew *crew, unsigned helpers)
{
    if (!crew->helpers && !(crew->helpers = calloc(crew->size, sizeof *crew->helpers)))
        return;
    for (; crew->started < helpers; crew->started++) {
        if (ferry__thread_start(&crew->helpers[crew->started], "ferry-pages", THREAD_CONTROL, help,
                                crew)) {
            ferry__log(FERRY_LOG_WARN, "pages have fewer threads than they could use: %s",
                       ferry_error());
            return;
        }
    }
}

static int64_t share(struct crew *crew, struct shift *shift, unsigned helpers)
{
    hire(crew, helpers);
    pthread_mutex_lock(&crew->mutex);
    crew->shift = shift;
    pthread_mutex_unlock(&crew->mutex);
    while (helpers--)
        pthread_cond_signal(&crew->wanted);

    work(crew, shift);

    pthread_mutex_lock(&crew->mutex);
    crew->shift = NULL;
    while (crew->working)
        pthread_cond_wait(&crew->finished, &crew->mutex);
    pthread_mutex_unlock(&crew->mutex);
    return shift->error ? fail(shift->error, "%s", shift->why) : shift->failures;
}

int ferry__crew_run(struct crew *crew, const struct job *job)
{
    size_t page_cost = job->page_len + job->aad_len + PAGE_SETUP;
    unsigned threads = min_u64(crew->size, job->count * page_cost / SHARE);
    if (threads < 2 || pthread_mutex_trylock(&crew->turn) != 0)
        return ferry__job_outcome(job, ferry__backend_run(crew->backend, job, 0, job->count));

    struct shift shift = {.job = job, .helping = align_up(HELPING / page_cost, 4)};
    int64_t result = share(crew, &shift, threads - 1);
    pthread_mutex_unlock(&crew->turn);
    return ferry__job_outcome(job, result);
}

void ferry__crew_dismiss(struct crew *crew)
{
    pthread_mutex_lock(&crew->mutex);
    crew->dismissed = true;
    pthread_cond_broadcast(&crew->wanted);
    pthread_mutex_unlock(&crew->mutex);
    while (crew->started)
        pthread_join(crew->helpers[--crew->started], NULL);
    free(crew->helpers);
}
