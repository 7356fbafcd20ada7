#include "support/test.h"

#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>

static size_t count_entries(const char *path)
{
    DIR *folder = opendir(path);
    size_t count = 0;

    if (!folder)
        fail_because("cannot list %s: %s", path, strerrorname_np(errno));
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

size_t count_descriptors(void)
{
    return count_entries("/proc/self/fd") - 1; /* less the listing's own */
}

size_t count_threads(void)
{
    return count_entries("/proc/self/task");
}

size_t count_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];
    size_t count = 0;

    assert_non_null(maps);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "/memfd:ferry-") != NULL;
    assert_sys(fclose(maps));
    return count;
}

/* smaps_rollup walks the page tables; the counters in statm and status are approximate. */
size_t resident_bytes(void)
{
    FILE *rollup = fopen("/proc/self/smaps_rollup", "re");
    char line[256];
    size_t bytes = 0;

    assert_non_null(rollup);
    while (fgets(line, sizeof line, rollup))
        if (strncmp(line, "Rss:", 4) == 0)
            bytes = strtoul(line + 4, NULL, 10) * KIB;
    assert_sys(fclose(rollup));
    assert_true(bytes > 0);
    return bytes;
}

bool others_are_asleep(void)
{
    glob_t threads;
    size_t awake = 0;

    if (glob("/proc/self/task/*/stat", 0, NULL, &threads) != 0)
        return false;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *stat = fopen(threads.gl_pathv[i], "re");
        char line[128];

        if (!stat)
            continue; /* it has just ended */
        awake += fgets(line, sizeof line, stat) && !strstr(line, ") S ");
        assert_sys(fclose(stat));
    }
    globfree(&threads);
    return awake == 1;
}

holdings holdings_now(void)
{
    return (holdings){count_descriptors(), count_mappings(), count_threads()};
}

void assert_no_leaks_since(holdings before)
{
    holdings now = holdings_now();

    if (now.mappings > before.mappings)
        fail_because("leaked %zu mappings", now.mappings - before.mappings);
    if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) ||
        dlopen("libOpenCL.so.1", RTLD_LAZY | RTLD_NOLOAD))
        return; /* a driver keeps descriptors and threads for good */
    if (now.descriptors > before.descriptors)
        fail_because("leaked %zu descriptors", now.descriptors - before.descriptors);
    /* A thread stays listed for a moment after it has been joined. */
    assert_eventually(count_threads() <= before.threads);
}

rlim_t set_limit(int resource, rlim_t value)
{
    struct rlimit limit;

    assert_sys(getrlimit(resource, &limit));
    rlim_t before = limit.rlim_cur;
    limit.rlim_cur = value;
    assert_sys(setrlimit(resource, &limit));
    return before;
}

void require_descriptors(rlim_t count)
{
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){count, count}) < 0)
        skip_because("the hard limit on descriptors is too low");
}
