/* Functions that put the command in awkward positions. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <ferry/module.h>

FERRY_SETUP()
{
    while (getenv("HANG_IN_SETUP"))
        pause();
    return 0;
}

static void set_result(ferry_task *task, const char *text)
{
    task->result_len = snprintf(task->result, task->result_cap, "%s", text);
}

/* Spoils its buffer, if it has one, and returns the number in its arguments. */
FERRY_FUNCTION(status, task)
{
    char number[16];

    if (task->nbufs > 0)
        memset(task->bufs[0].data, '#', task->bufs[0].len);
    set_result(task, "explanation");
    snprintf(number, sizeof number, "%.*s", (int)task->args_len, (const char *)task->args);
    return strtol(number, NULL, 10);
}

FERRY_FUNCTION(chatter, task)
{
    puts("chatter");
    set_result(task, "result");
    return 0;
}

/* The result is the buffer, which unlike --args can hold any bytes. */
FERRY_FUNCTION(reflect, task)
{
    task->result_len = task->bufs[0].len;
    memcpy(task->result, task->bufs[0].data, task->result_len);
    return 0;
}

static void touch(const char *path)
{
    close(open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
}

/* Creates the file "started", then runs until the file "go" exists or its caller has gone. */
FERRY_FUNCTION(linger, task)
{
    touch("started");
    while (access("go", F_OK) < 0) {
        if (ferry_task_cancelled(task)) {
            touch("cancelled");
            return -ECANCELED;
        }
        usleep(1000);
    }
    set_result(task, "finished");
    return 0;
}
