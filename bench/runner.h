/* One running player. Its process lasts for a whole case, asleep between its rounds. */
#ifndef BENCH_RUNNER_H
#define BENCH_RUNNER_H

#include "cases.h"
#include "machine.h"
#include "protocol.h"

#include <sys/types.h>

enum state {
    ABSENT,
    FAILED,
    WORKING,
};

struct runner {
    enum state state;
    const struct variant *variant;
    struct greeting greeting;
    pid_t pid;
    int socket;
};

struct runner runner_start(const struct contender *contender, const struct variant *variant,
                           size_t size, struct cpu_pair cpus);

/* Waits until the player is ready. Some take a while, so start them all first. */
void runner_await(struct runner *runner);

/* The player's answer, or NaN if it is not working. */
double runner_ask(struct runner *runner, enum order order);

void runner_stop(struct runner *runner);

#endif
