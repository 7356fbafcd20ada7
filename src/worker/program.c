/* ferry-worker: the process that ferry_worker_spawn starts. */
#include <ferry/ferry.h>
#include <signal.h>
#include <stdio.h>

int main(void)
{
    /* Ctrl-C reaches the whole process group, and it is the parent's to act on. */
    signal(SIGINT, SIG_IGN);
    /* So that a crash loses none of what a function printed. */
    setvbuf(stdout, NULL, _IOLBF, 0);

    ferry_server *server = NULL;
    int err = ferry_server_open(&server, NULL, NULL);
    if (!err)
        err = ferry_server_run(server);
    if (err)
        fprintf(stderr, "ferry-worker: %s\n", ferry_error());
    ferry_server_close(server);
    return err ? 1 : 0;
}
