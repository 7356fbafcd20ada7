/* Both ends of the service's one function. */
#include "pages/service.h"

#include "base/error.h"
#include "buf/buf.h"
#include "pages/backend.h"

#include <stdlib.h>

#define WIRE_VERSION 1

/* The call's arguments. The offsets of the columns that have them follow, and the call's buffers
 * are the columns that are used, both in the order of their names. */
struct wire_batch {
    uint32_t version, op;
    uint64_t count;
    uint32_t page_len, last_short, key_len, aad_len;
    uint8_t one_key, own_ivs;
    uint8_t used, with_offsets; /* a bit for each column */
    uint32_t unused;
    uint64_t strides[COLUMNS];
    uint64_t offsets[];
};

int ferry__service_connect(struct service *service, const char *address, int64_t timeout_ns)
{
    int err = ferry_worker_connect(&service->worker, address, NULL, timeout_ns);
    if (err)
        return err;
    err = ferry_worker_find(service->worker, "pages", &service->fn);
    if (err == -ENOENT)
        err =
            fail(-ENOSYS, "the worker at %s does not serve pages; start it with the module `pages`",
                 address);
    if (!err)
        err = ferry_queue_open(&service->queue, service->worker);
    if (err)
        ferry__service_close(service);
    return err;
}

void ferry__service_close(struct service *service)
{
    ferry_queue_close(service->queue);
    ferry_worker_close(service->worker);
    *service = (struct service){0};
}

/* A copy would leave keys and plaintext in memory that nobody wipes. */
int ferry__service_check(const struct plan *plan)
{
    for (const ferry_ref *ref = plan->refs; ref < plan->refs + COLUMNS; ref++) {
        ferry_buf_info info = {.sharing = FERRY_SHARED};
        if (ref->buf)
            ferry_buf_describe(ref->buf, &info);
        if (info.sharing != FERRY_SHARED)
            return fail_plain(-ENOTSUP, "the service takes only shared buffers: use ferry_buf_new, "
                                        "or a pool with any_peer");
    }
    return 0;
}

int ferry__service_begin(struct service *service, const struct plan *plan,
                         struct service_call *call)
{
    struct job job = plan->job;
    size_t len = sizeof(struct wire_batch) + ferry__job_count_offsets(&job) * sizeof(uint64_t);
    struct wire_batch *wire = malloc(len);
    if (!wire)
        return fail_memory();
    *wire = (struct wire_batch){.version = WIRE_VERSION,
                                .op = job.op,
                                .count = job.count,
                                .page_len = job.page_len,
                                .last_short = job.page_len - job.last_len,
                                .key_len = job.key_len,
                                .aad_len = job.aad_len,
                                .one_key = job_has_one_key(&job),
                                .own_ivs = !job.draws_ivs};
    ferry__job_move_offsets(&job, wire->offsets);

    ferry_ref refs[COLUMNS];
    ferry_request request = {.fn = service->fn,
                             .bufs = refs,
                             .args = wire,
                             .args_len = len,
                             .result = &call->failures,
                             .result_cap = sizeof call->failures};
    for (int name = 0; name < COLUMNS; name++) {
        if (!plan->refs[name].buf)
            continue;
        refs[request.nbufs++] = plan->refs[name];
        wire->used |= 1u << name;
        if (job.columns[name].offsets)
            wire->with_offsets |= 1u << name;
        else
            wire->strides[name] = job.columns[name].stride;
    }
    int err = ferry_submit(service->queue, &request, &call->event, FERRY_FOREVER);
    free(wire);
    return err;
}

int ferry__service_end(const struct plan *plan, struct service_call *call)
{
    ferry_reply reply;
    int err = ferry_event_wait(call->event, &reply, FERRY_FOREVER);
    ferry_event_unref(call->event);
    if (err)
        return err;
    while (reply.nbufs)
        ferry_buf_unref(reply.bufs[--reply.nbufs]);
    if (reply.status < 0) {
        errno = -reply.status;
        return fail_errno("the service could not compute the batch");
    }
    if (reply.result_len != sizeof call->failures || call->failures < 0)
        return fail_plain(-EPROTO, "the service's answer is not that of the module `pages`");
    return ferry__job_outcome(&plan->job, call->failures);
}

/* Makes the batch that the client had, on `bufs`, which stand for the task's. */
static int unpack(ferry_batch *batch, ferry_buf *bufs, const struct wire_batch *wire,
                  const ferry_task *task)
{
    size_t listed;
    if (wire->version != WIRE_VERSION || (wire->used | wire->with_offsets) >> COLUMNS ||
        (size_t)__builtin_popcount(wire->used) != task->nbufs ||
        __builtin_mul_overflow(
            wire->count, __builtin_popcount(wire->with_offsets) * sizeof(uint64_t), &listed) ||
        listed != task->args_len - sizeof *wire)
        return -EPROTO;

    *batch = (ferry_batch){.op = wire->op,
                           .count = wire->count,
                           .page_len = wire->page_len,
                           .last_short = wire->last_short,
                           .key_len = wire->key_len,
                           .aad_len = wire->aad_len,
                           .one_key = wire->one_key,
                           .own_ivs = wire->own_ivs};
    ferry_column *columns[COLUMNS] = BATCH_COLUMNS(batch);
    const ferry_task_buf *given = task->bufs;
    const uint64_t *offsets = wire->offsets;
    for (int name = 0; name < COLUMNS; name++) {
        if (!(wire->used >> name & 1))
            continue;
        buf_init(&bufs[name], NULL, given->data, given->len,
                 given->access & FERRY_WRITE ? 0 : BUF_READ_ONLY, NULL);
        given++;
        *columns[name] = (ferry_column){.buf = &bufs[name], .stride = wire->strides[name]};
        if (wire->with_offsets >> name & 1) {
            columns[name]->offsets = offsets;
            offsets += wire->count;
        }
    }
    return 0;
}

static int64_t serve(const struct wire_batch *wire, const ferry_task *task)
{
    ferry_buf bufs[COLUMNS] = {{0}};
    ferry_batch batch;
    struct plan plan;
    int err = unpack(&batch, bufs, wire, task);
    if (err || (err = ferry__pages_plan(&plan, &batch)))
        return err;
    return ferry__backend_run(ferry__backend_best(NULL), &plan.job, 0, plan.job.count);
}

int ferry_pages_serve(ferry_task *task)
{
    int64_t failures;
    if (task->args_len < sizeof(struct wire_batch) || task->result_cap < sizeof failures)
        return -EPROTO;
    /* The client can still write to the arguments, so what is checked and used is a copy. */
    struct wire_batch *wire = malloc(task->args_len);
    if (!wire)
        return -ENOMEM;
    failures = serve(memcpy(wire, task->args, task->args_len), task);
    free(wire);
    if (failures < 0)
        return (int)failures;
    memcpy(task->result, &failures, sizeof failures);
    task->result_len = sizeof failures;
    return 0;
}
