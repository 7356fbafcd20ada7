/* How a publisher or a subscriber is woken from outside. Its channels come and go, so it needs an
 * interrupt and a descriptor of its own. */
#ifndef FERRY_STREAM_ALARM_H
#define FERRY_STREAM_ALARM_H

#include "base/bell.h"

struct alarm {
    struct interrupt interrupt;
    _Atomic(struct bell *) bell; /* the one that its owner would sleep on, or NULL */
    _Atomic unsigned raisers;    /* who may be ringing that */
    int epoll;                   /* -1 until opened */
    _Atomic int timer;           /* in the epoll */
};

void ferry__alarm_init(struct alarm *alarm);
void ferry__alarm_free(struct alarm *alarm);

/* Any thread, and signal handlers. */
void ferry__alarm_raise(struct alarm *alarm);

/* Once this returns, the previous bell may be unmapped. */
void ferry__alarm_set_bell(struct alarm *alarm, struct bell *bell);

/* Makes alarm->epoll, if there is none yet. */
int ferry__alarm_open(struct alarm *alarm);

/* Begins an arm step: forgets what made the epoll readable, and makes it so again after `delay_ns`,
 * unless that is 0. */
int ferry__alarm_reset(struct alarm *alarm, int64_t delay_ns);

/* Makes the epoll readable, once, when `fd` is. */
int ferry__alarm_watch(struct alarm *alarm, int fd);
void ferry__alarm_unwatch(struct alarm *alarm, int fd);

#endif
