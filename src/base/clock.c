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

int ferry__await_readable(int fd, struct deadline *deadline)
{
    for (;;) {
        struct pollfd wanted = {.fd = fd, .events = POLLIN};
        struct timespec left = to_timespec(deadline_left(deadline));
        int count = ppoll(&wanted, 1, deadline->at == NEVER ? NULL : &left, NULL);
        if (count >= 0)
            return count ? 0 : -ETIMEDOUT;
        if (errno != EINTR)
            return fail_errno("cannot wait for a descriptor");
    }
}
