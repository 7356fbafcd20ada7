#include "base/clock.h"

#include "base/error.h"

#include <poll.h>

int64_t ferry_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

void ferry__nap(int64_t ns)
{
    struct timespec length = to_timespec(ns);
    nanosleep(&length, NULL);
}

int ferry__await_any(struct pollfd *fds, size_t count, struct deadline *deadline)
{
    for (;;) {
        struct timespec left = to_timespec(deadline_left(deadline));
        int ready = ppoll(fds, count, deadline->at == NEVER ? NULL : &left, NULL);
        if (ready >= 0)
            return ready ? 0 : -ETIMEDOUT;
        if (errno != EINTR)
            return fail_errno("cannot wait for a descriptor");
    }
}

int ferry__await_readable(int fd, struct deadline *deadline)
{
    return ferry__await_any(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, deadline);
}
