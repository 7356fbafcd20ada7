#include "stream/alarm.h"

#include "base/process.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

void ferry__alarm_init(struct alarm *alarm)
{
    alarm->epoll = -1;
    alarm->timer = -1;
}

static void set_timer(int timer, int64_t delay_ns)
{
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value = to_timespec(delay_ns)}, NULL);
}

void ferry__alarm_raise(struct alarm *alarm)
{
    int saved = errno;
    alarm->raisers++;
    interrupt_raise(&alarm->interrupt);
    struct bell *bell = alarm->bell;
    if (bell)
        ferry__bell_wake_all(bell);
    if (alarm->timer >= 0)
        set_timer(alarm->timer, 1);
    alarm->raisers--;
    errno = saved;
}

void ferry__alarm_set_bell(struct alarm *alarm, struct bell *bell)
{
    alarm->bell = bell;
    while (alarm->raisers)
        ferry__nap(10 * MICROSECOND);
}

void ferry__alarm_free(struct alarm *alarm)
{
    int timer = atomic_exchange(&alarm->timer, -1);
    ferry__alarm_set_bell(alarm, NULL);
    ferry__close(&timer);
    ferry__close(&alarm->epoll);
}

int ferry__alarm_open(struct alarm *alarm)
{
    if (alarm->epoll >= 0)
        return 0;
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    int timer = epoll < 0 ? -1 : timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (timer < 0 ||
        epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &(struct epoll_event){.events = EPOLLIN})) {
        ferry__close(&epoll);
        ferry__close(&timer);
        return fail_errno("cannot make a descriptor to wait on");
    }
    alarm->epoll = epoll;
    alarm->timer = timer;
    return 0;
}

int ferry__alarm_reset(struct alarm *alarm, int64_t delay_ns)
{
    int err = ferry__alarm_open(alarm);
    if (err)
        return err;
    set_timer(alarm->timer, delay_ns);
    struct epoll_event events[64];
    while (epoll_wait(alarm->epoll, events, COUNT(events), 0) == COUNT(events))
        ;
    return 0;
}

int ferry__alarm_watch(struct alarm *alarm, int fd)
{
    struct epoll_event once = {.events = EPOLLIN | EPOLLONESHOT};
    if (epoll_ctl(alarm->epoll, EPOLL_CTL_MOD, fd, &once) &&
        epoll_ctl(alarm->epoll, EPOLL_CTL_ADD, fd, &once))
        return fail_errno("cannot watch a descriptor");
    return 0;
}

void ferry__alarm_unwatch(struct alarm *alarm, int fd)
{
    if (alarm->epoll >= 0)
        epoll_ctl(alarm->epoll, EPOLL_CTL_DEL, fd, NULL);
}
