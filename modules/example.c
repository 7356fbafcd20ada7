/* The module that ships with ferry, for trying it out. Functions that take a buffer use the first.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include <ferry/module.h>

#include "tally.h"

#define LONGEST_RUN 255

FERRY_SETUP()
{
    tally_init();
    return 0;
}

/* Fails the call, with the reason as its result if the caller left room. */
static int refuse(ferry_task *task, int error, const char *reason)
{
    size_t len = strlen(reason);

    if (len <= task->result_cap) {
        memcpy(task->result, reason, len); /* NOLINT(bugprone-not-null-terminated-result) */
        task->result_len = len;
    }
    return error;
}

static int need_buffer(ferry_task *task, unsigned access)
{
    if (task->nbufs == 0)
        return refuse(task, -EINVAL, "this function needs a buffer\n");
    if ((task->bufs[0].access & access) != access)
        return refuse(task, -EACCES, "this function needs more access to its buffer\n");
    return 0;
}

/* The result is a line of text: the buffer's lines, words, bytes and checksum. */
FERRY_FUNCTION(count, task)
{
    int err = need_buffer(task, FERRY_READ);
    if (err < 0)
        return err;

    task->result_len = tally(task->bufs[0].data, task->bufs[0].len, task->result, task->result_cap);
    return task->result_len < task->result_cap ? 0 : -ENOBUFS;
}

/* Turns each byte into 255 minus itself, in place. */
FERRY_FUNCTION(invert, task)
{
    int err = need_buffer(task, FERRY_READ | FERRY_WRITE);
    if (err < 0)
        return err;

    unsigned char *bytes = task->bufs[0].data;
    for (size_t i = 0, len = task->bufs[0].len; i < len; i++)
        bytes[i] = 255 - bytes[i];
    return 0;
}

/* The result is the arguments. */
FERRY_FUNCTION(echo, task)
{
    if (task->args_len > task->result_cap)
        return -ENOBUFS;
    if (task->args_len > 0)
        memcpy(task->result, task->args, task->args_len);
    task->result_len = task->args_len;
    return 0;
}

/* Returns the size of the whole output. Unless `out` is NULL, writes as much as fits in `cap`. */
typedef size_t coder(const unsigned char *in, size_t len, unsigned char *out, size_t cap);

static size_t encode_runs(const unsigned char *in, size_t len, unsigned char *out, size_t cap)
{
    size_t size = 0;

    for (size_t at = 0, run; at < len; at += run, size += 2) {
        run = 1;
        while (run < LONGEST_RUN && at + run < len && in[at + run] == in[at])
            run++;
        if (out && size + 2 <= cap) {
            out[size] = run;
            out[size + 1] = in[at];
        }
    }
    return size;
}

static size_t decode_runs(const unsigned char *in, size_t len, unsigned char *out, size_t cap)
{
    size_t size = 0;

    for (size_t at = 0; at < len; at += 2) {
        size_t run = in[at];

        if (out && size + run <= cap)
            memset(out + size, in[at + 1], run);
        size += run;
    }
    return size;
}

/* One pass finds the size and a second writes. The caller can change the input between the two,
 * which is why a coder is told how much room it has. */
static int return_coded(ferry_task *task, coder *code)
{
    const ferry_task_buf *in = &task->bufs[0];
    ferry_held out;

    int err = ferry_task_alloc(task, code(in->data, in->len, NULL, 0), &out);
    if (err < 0)
        return err;
    code(in->data, in->len, out.data, out.len);
    err = ferry_task_return(task, &out);
    ferry_held_drop(&out);
    return err;
}

/* Returns a new buffer of pairs: the length of a run, then its byte. */
FERRY_FUNCTION(rle_encode, task)
{
    int err = need_buffer(task, FERRY_READ);

    return err < 0 ? err : return_coded(task, encode_runs);
}

/* Returns a new buffer with what rle_encode was given. */
FERRY_FUNCTION(rle_decode, task)
{
    int err = need_buffer(task, FERRY_READ);
    if (err < 0)
        return err;
    if (task->bufs[0].len % 2)
        return refuse(task, -EBADMSG, "the input ends in the middle of a pair\n");
    return return_coded(task, decode_runs);
}

/* Kills the worker with SIGABRT, and leaves no core file. */
FERRY_FUNCTION(crash, task)
{
    prctl(PR_SET_DUMPABLE, 0);
    abort();
}
