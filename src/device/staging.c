/* A staged copy goes in chunks through two pinned halves, so the CPU fills or drains one while the
 * engine works on the other. One core's memcpy is several times slower than the bus, so a long copy
 * is shared between threads. */
#include "device/staging.h"

#include "base/list.h"
#include "device/vector.h"

#include <sched.h>
#include <stdlib.h>

#define SMALLEST_CHUNK (256 * KiB)
#define LARGEST_CHUNK (1 * MiB)
#define SMALLEST_PORTION (4 * MiB) /* less does not repay starting a thread */
#define MOST_THREADS 8

/* A longer upload outgrows the cache, and fills the stage faster with streaming stores. */
#define LONGEST_CACHED (1 * MiB)

/* What one thread needs to copy. Those not in use are kept for the life of the process. */
struct conveyor {
    struct list node;
    struct device *device;
    void *stream;
    char *stage;    /* two halves; NULL until a copy is staged */
    void *marks[2]; /* the engine has finished with that half */
};

/* One thread's part of a staged copy. */
struct portion {
    struct device *device;
    char *dst;
    const char *src;
    size_t len;
    enum direction direction;
    pthread_t thread;
    bool delegated, done;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct list idle = LIST_HEAD_OF(idle);

static int conveyor_take(struct conveyor **out, struct device *device)
{
    *out = NULL;
    pthread_mutex_lock(&mutex);
    list_each (conveyor, &idle, struct conveyor, node)
        *out = conveyor->device == device ? conveyor : *out; /* the last is the warmest */
    if (*out)
        list_remove(&(*out)->node);
    pthread_mutex_unlock(&mutex);
    if (*out)
        return 0;

    struct conveyor *conveyor = calloc(1, sizeof *conveyor);
    if (!conveyor)
        return fail_memory();
    conveyor->device = device;
    int err = device->driver->stream_open(device, &conveyor->stream);
    if (err)
        free(conveyor);
    else
        *out = conveyor;
    return err;
}

/* Even after a failure, the engine must have left the caller's memory alone. */
static int conveyor_finish(struct conveyor *conveyor, int err, bool is_idle)
{
    struct device *device = conveyor->device;
    int late = is_idle && !err ? 0 : device->driver->stream_finish(device, conveyor->stream, true);
    pthread_mutex_lock(&mutex);
    list_append(&idle, &conveyor->node);
    pthread_mutex_unlock(&mutex);
    return late ? late : err;
}

static int make_stage(struct conveyor *conveyor)
{
    struct device *device = conveyor->device;
    char *stage = aligned_alloc(2 * LARGEST_CHUNK, 2 * LARGEST_CHUNK), *address;
    if (!stage)
        return fail_memory();
    int err = device->driver->pin(device, stage, 2 * LARGEST_CHUNK, true, &address);
    if (err)
        free(stage);
    else
        conveyor->stage = stage;
    return err;
}

int ferry__copy_direct(struct device *device, void *dst, const void *src, size_t len)
{
    struct conveyor *conveyor;
    int err = conveyor_take(&conveyor, device);
    if (err)
        return err;
    err = device->driver->copy(device, dst, src, len, conveyor->stream);
    return conveyor_finish(conveyor, err, false);
}

/* Small chunks overlap sooner, and each costs a few microseconds. */
static size_t chunk_for(size_t len)
{
    return min_u64(max_u64(align_up(len / 4, 4 * KiB), SMALLEST_CHUNK), LARGEST_CHUNK);
}

static int queue_chunk(struct conveyor *conveyor, void *dst, const void *src, size_t len,
                       void **mark)
{
    struct device *device = conveyor->device;
    int err = device->driver->copy(device, dst, src, len, conveyor->stream);
    return err || !mark ? err : device->driver->mark(device, mark, conveyor->stream);
}

static int upload(struct conveyor *conveyor, char *dst, const char *src, size_t len)
{
    struct device *device = conveyor->device;
    size_t chunk = chunk_for(len);
    int err = 0;
    for (size_t at = 0, half = 0; !err && at < len; at += chunk, half ^= 1) {
        char *stage = conveyor->stage + half * chunk;
        size_t part = min_u64(chunk, len - at);
        bool used_again = at + 2 * chunk < len;
        if (at >= 2 * chunk &&
            (err = device->driver->mark_reached(device, conveyor->marks[half], true)))
            break;
        if (len > LONGEST_CACHED)
            ferry__window_store(ferry__vectors(), stage, src + at, part);
        else
            memcpy(stage, src + at, part);
        err = queue_chunk(conveyor, dst + at, stage, part,
                          used_again ? &conveyor->marks[half] : NULL);
    }
    return err;
}

static int download(struct conveyor *conveyor, char *dst, const char *src, size_t len)
{
    struct device *device = conveyor->device;
    size_t chunk = chunk_for(len);
    int err = queue_chunk(conveyor, conveyor->stage, src, min_u64(chunk, len),
                          len > chunk ? &conveyor->marks[0] : NULL);
    for (size_t at = 0, half = 0; !err && at < len; at += chunk, half ^= 1) {
        size_t next = at + chunk;
        if (next >= len)
            err = device->driver->stream_finish(device, conveyor->stream, true);
        else if (!(err = queue_chunk(conveyor, conveyor->stage + !half * chunk, src + next,
                                     min_u64(chunk, len - next),
                                     next + chunk < len ? &conveyor->marks[!half] : NULL)))
            err = device->driver->mark_reached(device, conveyor->marks[half], true);
        if (!err)
            memcpy(dst + at, conveyor->stage + half * chunk, min_u64(chunk, len - at));
    }
    return err;
}

static int copy_portion(const struct portion *portion)
{
    struct conveyor *conveyor;
    int err = conveyor_take(&conveyor, portion->device);
    if (err)
        return err;
    err = conveyor->stage ? 0 : make_stage(conveyor);
    if (!err)
        err = (portion->direction == TO_DEVICE ? upload : download)(conveyor, portion->dst,
                                                                    portion->src, portion->len);
    return conveyor_finish(conveyor, err, portion->direction == FROM_DEVICE);
}

static void *help(void *arg)
{
    struct portion *portion = arg;
    portion->done = copy_portion(portion) == 0;
    return NULL;
}

static unsigned threads_for(size_t len)
{
    cpu_set_t allowed;
    if (len < 2 * SMALLEST_PORTION || sched_getaffinity(0, sizeof allowed, &allowed))
        return 1;
    return min_u64(min_u64(len / SMALLEST_PORTION, CPU_COUNT(&allowed)), MOST_THREADS);
}

int ferry__copy_staged(struct device *device, void *dst, const void *src, size_t len,
                       enum direction direction)
{
    struct portion portions[MOST_THREADS];
    unsigned count = threads_for(len);
    size_t each = len / count / (4 * KiB) * (4 * KiB);
    for (unsigned i = 0; i < count; i++) {
        struct portion *portion = &portions[i];
        *portion = (struct portion){.device = device,
                                    .dst = (char *)dst + i * each,
                                    .src = (const char *)src + i * each,
                                    .len = i + 1 < count ? each : len - i * each,
                                    .direction = direction};
        portion->delegated = i && !ferry__thread_start(&portion->thread, "ferry-copy",
                                                       THREAD_CONTROL, help, portion);
    }
    /* What a helper could not do is done here, where a failure's text belongs. */
    int err = 0;
    for (unsigned i = 0; i < count; i++) {
        if (portions[i].delegated)
            pthread_join(portions[i].thread, NULL);
        if (!err && !portions[i].done)
            err = copy_portion(&portions[i]);
    }
    return err;
}
