#include "machine.h"

#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Copies the rest of the first line that starts with `prefix`, if there is one. */
static void read_field(const char *path, const char *prefix, char *out, size_t cap)
{
    FILE *file = fopen(path, "re");
    char line[256];

    if (!file)
        return;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, prefix, strlen(prefix)) == 0) {
            const char *value = line + strlen(prefix);
            snprintf(out, cap, "%.*s", (int)strcspn(value, "\n"), value);
            break;
        }
    }
    fclose(file);
}

/* Names a core by the first of its hardware threads. */
static long core_of(int cpu)
{
    char path[96], threads[32] = "";

    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    read_field(path, "", threads, sizeof threads);
    return *threads ? strtol(threads, NULL, 10) : cpu;
}

static cpu_set_t cpus_allowed(pid_t pid)
{
    cpu_set_t allowed;

    if (sched_getaffinity(pid, sizeof allowed, &allowed) != 0)
        err(1, "sched_getaffinity");
    return allowed;
}

struct cores cores_allowed(pid_t pid)
{
    struct cores cores = {.count = 0};
    cpu_set_t allowed = cpus_allowed(pid), taken;

    CPU_ZERO(&taken);
    for (int cpu = 0; cpu < CPU_SETSIZE && cores.count < MAX_CORES; cpu++) {
        if (!CPU_ISSET(cpu, &allowed) || CPU_ISSET(core_of(cpu), &taken))
            continue;
        CPU_SET(core_of(cpu), &taken);
        cores.cpus[cores.count++] = cpu;
    }
    return cores;
}

/* Two threads of one core share its caches, so they are a last resort. */
static struct cpu_pair choose_cpus(void)
{
    struct cpu_pair pair = {-1, -1};
    cpu_set_t allowed = cpus_allowed(0);

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        if (pair.near < 0)
            pair.near = cpu;
        pair.far = cpu;
        if (core_of(pair.far) != core_of(pair.near))
            break;
    }
    return pair;
}

struct machine machine_describe(void)
{
    struct machine machine = {
        .model = "unnamed processor",
        .ncpus = sysconf(_SC_NPROCESSORS_ONLN),
        .cpus = choose_cpus(),
    };

    read_field("/proc/cpuinfo", "model name\t: ", machine.model, sizeof machine.model);
    uname(&machine.system);
    return machine;
}
