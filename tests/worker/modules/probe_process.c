/* The probe module: functions that inspect, squeeze or end the worker's process. */
#include "../../support/seccomp.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <ferry/module.h>

#include "probe_private.h"

FERRY_FUNCTION(pid, task)
{
    return getpid();
}

FERRY_FUNCTION(getenv, task)
{
    const char *value = getenv(task->args);
    return value ? answer(task, value, strlen(value) + 1) : -ENOENT;
}

FERRY_FUNCTION(cpus, task)
{
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) ? -errno : answer(task, &set, sizeof set);
}

/* Leaves its output in stdio's buffer, as a careless function would. */
FERRY_FUNCTION(print, task)
{
    printf("out: %s\n", (const char *)task->args);
    return fprintf(stderr, "err: %s\n", (const char *)task->args) < 0;
}

FERRY_FUNCTION(map_private, task)
{
    size_t size = ARGS(task, size_t);
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return data == MAP_FAILED ? -errno : munmap(data, size);
}

/* Sets the soft limit on descriptors, and returns the old one. */
FERRY_FUNCTION(limit_descriptors, task)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    int old = (int)limit.rlim_cur;
    limit.rlim_cur = (rlim_t)ARGS(task, int);
    return setrlimit(RLIMIT_NOFILE, &limit) ? -errno : old;
}

/* Dies of the signal in its argument, without a core file or a sanitizer's report. */
FERRY_FUNCTION(crash, task)
{
    int number = ARGS(task, int);
    sigset_t all;
    sigfillset(&all);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    (void)signal(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &all, NULL);
    return raise(number);
}

FERRY_FUNCTION(exit, task)
{
    _exit(ARGS(task, int));
}

/* Leaves a child that holds every descriptor for a minute, and returns its pid. */
static pid_t idle_if_child(pid_t child)
{
    if (child == 0) {
        sleep(60);
        _exit(0);
    }
    return child;
}

FERRY_FUNCTION(fork, task)
{
    return idle_if_child(fork());
}

/* No fork handler runs, so the child keeps every socket open. */
FERRY_FUNCTION(clone, task)
{
    return idle_if_child((pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
}

FERRY_FUNCTION(forbid_system_calls, task)
{
    return forbid_system_calls();
}

/* Whether the kernel lets range 0 become writable. */
FERRY_FUNCTION(unprotect, task)
{
    char *data = task->bufs[0].data;
    char *page = data - (uintptr_t)data % (uintptr_t)getpagesize();
    return mprotect(page, 1, PROT_READ | PROT_WRITE) ? -errno : 0;
}
