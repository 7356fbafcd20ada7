#include "support/exhaust.h"
#include "support/test.h"

#include <fcntl.h>

enum {
    LOW_LIMIT = 128
};

static int fillers[LOW_LIMIT];
static size_t filler_count;
static rlim_t descriptor_limit, address_space_limit;

static void close_fillers(size_t count)
{
    assert_true(count <= filler_count);
    while (count-- > 0)
        assert_sys(close(fillers[--filler_count]));
}

void descriptors_exhaust(size_t spare)
{
    descriptor_limit = set_limit(RLIMIT_NOFILE, LOW_LIMIT);
    for (int fd; (fd = open("/", O_PATH | O_CLOEXEC)) >= 0;)
        fillers[filler_count++] = fd;
    close_fillers(spare);
}

void descriptors_restore(void)
{
    close_fillers(filler_count);
    set_limit(RLIMIT_NOFILE, descriptor_limit);
}

void address_space_exhaust(size_t spare)
{
    FILE *statm = fopen("/proc/self/statm", "re");
    char pages[32];

    assert_non_null(statm);
    assert_non_null(fgets(pages, sizeof pages, statm));
    assert_sys(fclose(statm));
    address_space_limit = set_limit(RLIMIT_AS, strtoul(pages, NULL, 10) * getpagesize() + spare);
}

void address_space_restore(void)
{
    set_limit(RLIMIT_AS, address_space_limit);
}
