/* Waking ahead. A sleeping subscriber would wake tens of microseconds after the send, so one that
 * has found its stream steady wakes just before the next frame is due, and spins. This file only
 * decides when: it reads no clock and never waits. */
#ifndef FERRY_STREAM_RHYTHM_H
#define FERRY_STREAM_RHYTHM_H

#include "base/clock.h"

#define SHORTEST_PERIOD MILLISECOND /* below it, the spinning allowed is too short to matter */

struct rhythm {
    int64_t last_send;
    int64_t period, due; /* of the next send */
    unsigned beats;      /* frames that have kept to the period; 0 when there is none */
    bool off_beat;       /* the last frame did not */

    int64_t lead;     /* how long before `due` to set the timer, which is always late */
    int64_t credit;   /* time that may still be spent spinning */
    int64_t spun;     /* for the next frame so far */
    bool gave_up;     /* on the next frame */
    unsigned success; /* recent share of frames caught, of 256 */
    unsigned rest;    /* frames to let pass, after it has not paid */
    uint64_t caught;
};

/* `steps` is 1, and more after dropped frames. */
void ferry__rhythm_follow(struct rhythm *rhythm, int64_t send_time, uint64_t steps);

static inline void rhythm_observe(struct rhythm *rhythm, int64_t send_time, uint64_t steps)
{
    if (rhythm->beats || (uint64_t)send_time - rhythm->last_send >= SHORTEST_PERIOD)
        ferry__rhythm_follow(rhythm, send_time, steps);
    rhythm->last_send = send_time;
}

bool ferry__rhythm_is_steady(const struct rhythm *rhythm);

/* NULL if it is waking ahead, else why not, as a static sentence. */
const char *ferry__rhythm_why_not(const struct rhythm *rhythm);

/* When to start spinning for the next frame, or NEVER. */
int64_t ferry__rhythm_wake_time(const struct rhythm *rhythm);

/* When to stop a spin that starts now. */
int64_t ferry__rhythm_spin_end(const struct rhythm *rhythm, int64_t now);

enum catch {
    CATCH_MADE,        /* the frame came during the spin */
    CATCH_OVERSLEPT,   /* it came before */
    CATCH_TOO_EARLY,   /* it had not come by the end */
    CATCH_INTERRUPTED, /* the wait ended for another reason */
};

void ferry__rhythm_learn(struct rhythm *rhythm, enum catch outcome, int64_t spun);

#endif
