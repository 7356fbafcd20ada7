/* The machine that the figures belong to. */
#ifndef BENCH_MACHINE_H
#define BENCH_MACHINE_H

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

#endif
