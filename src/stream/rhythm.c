#include "stream/rhythm.h"

#include "base/util.h"

#define LONGEST_PERIOD (10 * SECOND)
#define BEATS_TO_TRUST 4

/* Spinning gets a 50th of the time, which leaves a fifth of the promised 2.5% for the wake-ups. */
#define SHARE 50
#define LONGEST_ALLOWANCE MILLISECOND
#define WAKE_COST (15 * MICROSECOND) /* of the extra wake-up when a spin catches nothing */
#define TIMER_SLACK (50 * MICROSECOND)

#define WORTHWHILE 64 /* of 256 */
#define REST_FRAMES 128

static int64_t clamp(int64_t value, int64_t low, int64_t high)
{
    return value < low ? low : value > high ? high : value;
}

/* The spinning that each frame earns. */
static int64_t allowance(const struct rhythm *rhythm)
{
    return clamp(rhythm->period / SHARE, 0, LONGEST_ALLOWANCE);
}

bool ferry__rhythm_is_steady(const struct rhythm *rhythm)
{
    return rhythm->beats >= BEATS_TO_TRUST;
}

static void start_over(struct rhythm *rhythm, int64_t send_time, int64_t interval)
{
    rhythm->beats = interval >= SHORTEST_PERIOD && interval <= LONGEST_PERIOD;
    rhythm->period = rhythm->beats ? interval : 0;
    rhythm->due = send_time + rhythm->period;
    rhythm->off_beat = false;
    rhythm->lead = allowance(rhythm) + TIMER_SLACK;
    rhythm->credit = clamp(rhythm->credit, INT64_MIN, 0);
    rhythm->success = 192;
}

void ferry__rhythm_follow(struct rhythm *rhythm, int64_t send_time, uint64_t steps)
{
    rhythm->spun = 0;
    rhythm->gave_up = false;
    rhythm->rest -= rhythm->rest > 0;
    /* These come from the peer, and must not overflow what follows. */
    if (((uint64_t)send_time | (uint64_t)rhythm->last_send) >> 62 || !steps || steps > 1000) {
        start_over(rhythm, 0, 0);
        return;
    }
    int64_t interval = (send_time - rhythm->last_send) / (int64_t)steps;
    int64_t due = rhythm->due + ((int64_t)steps - 1) * rhythm->period;
    int64_t error = send_time - due;
    int64_t tolerance = rhythm->period / 16;
    if (rhythm->beats && error >= -tolerance && error <= tolerance) {
        /* At first the mean interval. Later a filter that follows drift, and not one late frame. */
        if (ferry__rhythm_is_steady(rhythm)) {
            error = clamp(error, -allowance(rhythm), allowance(rhythm));
            rhythm->period += error / 16;
            due += error / 2;
        } else {
            rhythm->period += error / ++rhythm->beats;
            due = send_time;
        }
        rhythm->off_beat = false;
    } else if (ferry__rhythm_is_steady(rhythm) && !rhythm->off_beat) {
        /* A hiccup, after which a publisher with a timetable keeps to it. */
        if (error > 0)
            due += (error + tolerance) / rhythm->period * rhythm->period;
        rhythm->off_beat = true;
    } else if (ferry__rhythm_is_steady(rhythm) && interval >= rhythm->period - tolerance &&
               interval <= rhythm->period + tolerance) {
        due = send_time; /* one without a timetable goes on from where the hiccup left it */
        rhythm->off_beat = false;
    } else {
        start_over(rhythm, send_time, interval);
        return;
    }
    rhythm->due = due + rhythm->period;
    rhythm->credit = clamp(rhythm->credit + allowance(rhythm), INT64_MIN, 8 * allowance(rhythm));
}

const char *ferry__rhythm_why_not(const struct rhythm *rhythm)
{
    if (!ferry__rhythm_is_steady(rhythm))
        return "the stream has no steady period between 1 ms and 10 s";
    return rhythm->rest ? "it caught too few frames, and will try again later" : NULL;
}

int64_t ferry__rhythm_wake_time(const struct rhythm *rhythm)
{
    return ferry__rhythm_why_not(rhythm) || rhythm->gave_up || rhythm->credit <= 0
               ? NEVER
               : rhythm->due - rhythm->lead;
}

int64_t ferry__rhythm_spin_end(const struct rhythm *rhythm, int64_t now)
{
    return clamp(rhythm->due + 2 * allowance(rhythm), now,
                 now + clamp(3 * allowance(rhythm) - rhythm->spun, 0, rhythm->credit));
}

/* The lead settles where about one frame in 16 is overslept, or where the credit runs out. */
void ferry__rhythm_learn(struct rhythm *rhythm, enum catch outcome, int64_t spun)
{
    int64_t unit = allowance(rhythm);
    rhythm->spun += spun;
    rhythm->credit -= spun;
    if (outcome == CATCH_INTERRUPTED)
        return;
    bool can_afford = rhythm->credit > 2 * unit;
    if (outcome == CATCH_OVERSLEPT && can_afford)
        rhythm->lead += unit / 4;
    else if (outcome != CATCH_OVERSLEPT)
        rhythm->lead -= can_afford ? unit / 64 : unit / 8;
    rhythm->lead = clamp(rhythm->lead, 0, rhythm->period / 4);

    rhythm->gave_up = true;
    rhythm->credit -= outcome == CATCH_TOO_EARLY ? WAKE_COST : 0;
    rhythm->caught += outcome == CATCH_MADE;
    rhythm->success += (outcome == CATCH_MADE ? 16 : 0) - rhythm->success / 16;
    if (rhythm->success < WORTHWHILE) {
        rhythm->rest = REST_FRAMES;
        rhythm->success = 2 * WORTHWHILE;
    }
}
