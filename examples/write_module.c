/* A module: a shared library of functions for a worker to run. It links nothing.
 *
 *     cc -shared -fPIC $(pkg-config --cflags ferry) -o write_module.so write_module.c
 *     echo hello | ferry call ./write_module.so shout --in - --out -
 *     ferry call ./write_module.so greet --args world
 */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#include <ferry/module.h>

/* Works on the caller's buffer, in place. */
FERRY_FUNCTION(shout, task)
{
    if (task->nbufs != 1 || !(task->bufs[0].access & FERRY_WRITE))
        return -EINVAL;

    unsigned char *text = task->bufs[0].data;
    for (size_t i = 0; i < task->bufs[0].len; i++)
        text[i] = toupper(text[i]);
    return 0;
}

/* Takes arguments and gives a result. Both are bytes with a length, not C strings. */
FERRY_FUNCTION(greet, task)
{
    size_t len = snprintf(task->result, task->result_cap, "hello, %.*s\n", (int)task->args_len,
                          task->args_len ? (const char *)task->args : "");

    if (len >= task->result_cap)
        return -ENOBUFS;
    task->result_len = len;
    return 0;
}
