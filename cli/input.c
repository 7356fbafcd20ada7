#include "input.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "text.h"

/* Half of the machine's memory, as for a tmpfs: an endless input then ends in an error, not in the
 * out-of-memory killer. */
static off_t size_limit(void)
{
    return (off_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2;
}

static int too_large(const char *name)
{
    return fail("%s is too large: the limit is half of this machine's memory, %lld MiB", name,
                (long long)size_limit() >> 20);
}

/* Reads to the end, since the size of a pipe or of a file in /proc says nothing. */
static int copy_to_memory(int source, const char *name, int memory)
{
    char chunk[128 * 1024];
    off_t room = size_limit();
    struct stat st;
    ssize_t got;

    if (fstat(source, &st) == 0 && st.st_size > room)
        return too_large(name);
    while ((got = read(source, chunk, sizeof chunk)) > 0) {
        if ((room -= got) < 0)
            return too_large(name);
        for (ssize_t at = 0, wrote; at < got; at += wrote) {
            if ((wrote = write(memory, chunk + at, got - at)) < 0)
                return fail("cannot hold %s in memory: %s", name, strerror(errno));
        }
    }
    return got < 0 ? fail("cannot read %s: %s", name, strerror(errno)) : EXIT_SUCCESS;
}

static int read_descriptor(ferry_buf **out, int source, const char *name)
{
    int memory = memfd_create("ferry-input", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0)
        return fail("cannot make memory for %s: %s", name, strerror(errno));

    int status = copy_to_memory(source, name, memory);
    if (status == EXIT_SUCCESS && ferry_buf_from_fd(out, memory, 0, 0, NULL) < 0)
        status = fail("%s", ferry_error());
    close(memory);
    return status;
}

int input_read(ferry_buf **out, const char *path)
{
    if (!strcmp(path, "-"))
        return read_descriptor(out, STDIN_FILENO, "standard input");

    int source = open(path, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return fail("cannot read %s: %s", path, strerror(errno));

    int status = read_descriptor(out, source, path);
    close(source);
    return status;
}
