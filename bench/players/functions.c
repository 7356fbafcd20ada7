/* The module that the benchmarks' workers load. */
#include <ferry/module.h>

#include <string.h>
#include <unistd.h>

/* Answers with its 8-byte argument, plus the length and the last byte of each buffer. */
FERRY_FUNCTION(echo, task)
{
    uint64_t word;

    memcpy(&word, task->args, sizeof word);
    for (size_t i = 0; i < task->nbufs; i++) {
        const ferry_task_buf *buf = &task->bufs[i];
        word += buf->len + ((const unsigned char *)buf->data)[buf->len - 1];
    }
    memcpy(task->result, &word, sizeof word);
    task->result_len = sizeof word;
    return 0;
}

/* Signals that it has started, and never returns. */
FERRY_FUNCTION(hang, task)
{
    if (ferry_task_signal(task, 0, 0) < 0)
        return -1;
    for (;;)
        pause();
}
