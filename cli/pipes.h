/* What makes a pipe fit for video. */
#ifndef CLI_PIPES_H
#define CLI_PIPES_H

#include <fcntl.h>

/* The default of 64 KiB costs some fifty trips through the scheduler for each 1080p frame. This is
 * the most that Linux grants any user by default; a refusal, as for a file, does no harm. */
static inline void enlarge_pipe(int fd)
{
    const int size = 1024 * 1024;

    if (fcntl(fd, F_GETPIPE_SZ) < size)
        fcntl(fd, F_SETPIPE_SZ, size);
}

#endif
