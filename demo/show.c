#include "show.h"

#include <ferry/base.h>

#include "text.h"
#include "units.h"

void must(int err)
{
    if (err < 0)
        exit(fail("%s", ferry_error()));
}

void label(const char *name)
{
    printf("  %-25s", name);
}

static int by_value(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;

    return (left > right) - (left < right);
}

struct timing timing_of(int64_t *samples, size_t count)
{
    size_t middle = count / 2, tail = count * 99 / 100;

    qsort(samples, count, sizeof *samples, by_value);
    return (struct timing){.median = samples[middle], .p99 = samples[tail]};
}

void show_timing(const char *name, struct timing timing)
{
    label(name);
    printf("%s median, %s p99\n", as_time(timing.median).text, as_time(timing.p99).text);
}
