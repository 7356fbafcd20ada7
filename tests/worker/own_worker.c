/* A program to spawn in place of ferry-worker, with a function of its own. */
#include <ferry/ferry.h>

static int own(ferry_task *task)
{
    return *(const int *)task->user;
}

int main(void)
{
    static int number = 1234;
    ferry_server *server;

    if (ferry_server_open(&server, NULL, NULL) < 0)
        return 3;
    bool failed = ferry_server_add(server, "own", own, &number) < 0 || ferry_server_run(server) < 0;
    ferry_server_close(server);
    return failed;
}
