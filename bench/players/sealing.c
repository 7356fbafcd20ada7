/* The ferry command or age, from a file in the page cache to /dev/null, start-up included. */
#include "player.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* The files have no names, so nothing is left behind. Scripts get them as $1 and $2. */
static char key[32], data[32];

static double run(const char *script)
{
    char *argv[] = {"sh", "-ec", (char *)script, FERRY_PATH, key, data, NULL};
    int64_t start = now_ns();
    int status;
    pid_t pid;

    if (posix_spawnp(&pid, "sh", NULL, NULL, argv, environ) || waitpid(pid, &status, 0) < 0 ||
        status)
        errx(1, "this failed: %s", script);
    return (double)(now_ns() - start);
}

static void make_file(char *path)
{
    int fd = open(P_tmpdir, O_TMPFILE | O_RDWR, 0600);

    if (fd < 0)
        err(1, "cannot make a file in " P_tmpdir);
    snprintf(path, sizeof key, "/dev/fd/%d", fd);
}

/* Both may use both cores. */
static void prepare(const char *filter)
{
    char script[256];
    cpu_set_t both = {0};

    CPU_SET(sched_getcpu(), &both);
    CPU_SET(player.far_cpu, &both);
    sched_setaffinity(0, sizeof both, &both);
    make_file(key);
    make_file(data);
    run(in_mode("age") ? "age-keygen >$1 2>/dev/null" : "\"$0\" keygen - >$1");
    snprintf(script, sizeof script, "head -c %zu /dev/zero | %s >$2; sync $2", player.size, filter);
    run(script);
}

static void open_seal(void)
{
    prepare("cat");
}

static void open_unseal(void)
{
    prepare(in_mode("age") ? "age -e -i $1" : "\"$0\" seal --key $1 - -");
}

static double seal(void)
{
    return run(in_mode("age") ? "age -e -i $1 $2 >/dev/null" : "\"$0\" seal --key $1 $2 /dev/null");
}

static double unseal(void)
{
    return run(in_mode("age") ? "age -d -i $1 $2 >/dev/null"
                              : "\"$0\" unseal --key $1 $2 /dev/null");
}

const struct play plays[] = {
    {"seal", open_seal, .sample = seal},
    {"unseal", open_unseal, .sample = unseal},
    {0},
};
