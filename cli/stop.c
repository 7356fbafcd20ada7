#include "stop.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

#include <ferry/base.h>

#include "text.h"
#include "units.h"

static _Atomic int caught;
static void (*_Atomic waker)(void);
static int bell; /* readable after a signal, so that one just before a poll is not missed */

static void request_stop(int signal_number)
{
    int saved_errno = errno;
    void (*wake)(void) = waker;

    caught = signal_number;
    eventfd_write(bell, 1);
    if (wake)
        wake();
    errno = saved_errno;
}

int stop_catch_signals(void)
{
    struct sigaction action = {.sa_handler = request_stop, .sa_flags = SA_RESTART}, hang_up;

    if ((bell = eventfd(0, EFD_CLOEXEC)) < 0)
        return fail("cannot prepare for signals: %s", strerror(errno));
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) /* as by nohup */
        sigaction(SIGHUP, &action, NULL);
    return EXIT_SUCCESS;
}

void stop_wakes(void (*wake)(void))
{
    waker = wake;
    if (wake && caught)
        wake();
}

bool stop_requested(void)
{
    return caught != 0;
}

bool stop_or_readable(int fd, int64_t deadline)
{
    struct pollfd watched[] = {{.fd = fd, .events = POLLIN}, {.fd = bell, .events = POLLIN}};
    int ready;

    do {
        int64_t left = deadline - ferry_now();
        struct timespec timeout = {left / SECOND, left % SECOND};

        if (left <= 0)
            return false;
        ready = ppoll(watched, 2, deadline == NO_DEADLINE ? NULL : &timeout, NULL);
    } while (ready < 0 && errno == EINTR);
    return ready != 0 && !caught;
}

void stop_as_signalled(void)
{
    if (caught) {
        signal(caught, SIG_DFL);
        raise(caught);
    }
}
