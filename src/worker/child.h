/* The process behind a spawned worker. Any thread. */
#ifndef FERRY_WORKER_CHILD_H
#define FERRY_WORKER_CHILD_H

#include "base/clock.h"

#include <ferry/worker.h>
#include <pthread.h>
#include <sys/types.h>

struct child {
    pid_t pid; /* 0: the worker was not spawned */
    int pidfd; /* -1 where the kernel has none */
    pthread_mutex_t mutex;
    bool reaped;
    char fate[96]; /* such as "exited with status 1"; fixed once reaped */
};

/* Starts the process with its limits in force before it reads `*socket`'s other end. */
int ferry__child_spawn(struct child *child, int *socket, const ferry_worker_opts *opts);

void ferry__child_kill(struct child *child);

/* Waits for the process to end, kills it if the deadline passes first, and reaps it. */
void ferry__child_reap(struct child *child, struct deadline *deadline);

#endif
