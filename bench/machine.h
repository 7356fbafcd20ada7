/* The machine that the figures belong to. */
#ifndef BENCH_MACHINE_H
#define BENCH_MACHINE_H

#include <sys/types.h>
#include <sys/utsname.h>

struct cpu_pair {
    int near, far;
};

struct machine {
    char model[128];
    long ncpus;
    struct utsname system;
    struct cpu_pair cpus; /* two that this process may use; the same one if there is no other */
};

struct machine machine_describe(void);

enum {
    MAX_CORES = 32
};

struct cores {
    int cpus[MAX_CORES]; /* one hardware thread of each */
    unsigned count;
};

/* The first cores that a process, or this one for 0, may use. */
struct cores cores_allowed(pid_t pid);

#endif
